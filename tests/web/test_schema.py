"""Generated requests, checked against the API's own OpenAPI description."""

import pytest
from hypothesis import HealthCheck, Phase, given, settings

schemathesis = pytest.importorskip("schemathesis")
CHECKS = (
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
)


@pytest.mark.parametrize(("mode", "examples"), [("positive", 10), ("negative", 3)])
def test_every_route_conforms_to_the_openapi_document(server, mode, examples):
    schema = schemathesis.openapi.from_dict(server.session.get(f"{server.url}openapi.json").json())
    checks = [getattr(schemathesis.checks, name) for name in CHECKS]
    review = server.code_file("title\nqwrtzp\nzzxqk\n")
    # Use existing resources, so that requests are not all 404.
    existing_ids = {
        "name": "soc",
        "review": review["id"],
        "upload": review["settings"]["uploads"][0],
        "number": 1,
    }

    def check_case(case):
        if case.method != "DELETE":
            case.path_parameters.update(
                {name: existing_ids[name] for name in case.path_parameters if name in existing_ids}
            )
        case.call_and_validate(base_url=server.url, session=server.session, checks=checks, timeout=120)

    fast_settings = settings(
        max_examples=examples, phases=[Phase.generate], suppress_health_check=list(HealthCheck)
    )
    for operation in (result.ok() for result in schema.get_all_operations()):
        # That route takes any bytes and no parameter, so no request violates its schema.
        if mode == "positive" or (operation.body and operation.path != "/api/careers/resume-text"):
            cases = operation.as_strategy(generation_mode=schemathesis.GenerationMode(mode))
            fast_settings(given(cases)(lambda case: check_case(case)))()
