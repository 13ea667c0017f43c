import http.client
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from metier import MetierError
from metier.web.security import validate_token

TOKEN = "a-token-for-these-tests"


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.example"},
        {"Host": "localhost.other.example"},
        {"Origin": "http://other.example"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
    ],
)
def test_cross_site_requests_are_rejected(server, headers):
    assert server.send_request("GET", "reviews", headers=headers).status_code == 403


def test_same_origin_requests_succeed_and_pages_have_a_content_security_policy(server):
    assert server.send_request("GET", "reviews", headers={"Origin": server.url.rstrip("/")}).ok
    assert "default-src 'self'" in server.session.get(server.url).headers["content-security-policy"]


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "office-pc"])
def test_a_non_loopback_host_requires_a_valid_token(host):
    with pytest.raises(MetierError, match="METIER_TOKEN"):
        validate_token(host, None)
    with pytest.raises(MetierError, match="at least 16"):
        validate_token(host, "short")
    validate_token(host, TOKEN)


def test_a_token_is_required_except_for_the_health_route(start_server, tmp_path):
    with start_server(tmp_path / "data", "--token", TOKEN) as server:
        for authorization, status in {"": 401, f"Bearer {TOKEN}x": 401, f"Bearer {TOKEN}": 200}.items():
            assert (
                server.send_request("GET", "reviews", headers={"Authorization": authorization}).status_code
                == status
            )
        assert server.get("health") == {"status": "ok"}


@pytest.mark.parametrize(
    ("path", "header", "status"),
    [
        ("/api/code/batch", ("Content-Length", 17 * 2**20), 413),
        ("/api/uploads?name=jobs.csv", ("Content-Length", 3 * 2**20), 413),
        ("/api/uploads?name=jobs.csv", ("Transfer-Encoding", "chunked"), 411),
    ],
)
def test_an_oversized_body_is_rejected_from_its_headers(server, path, header, status):
    with closing(http.client.HTTPConnection(urlsplit(server.url).netloc, timeout=30)) as connection:
        connection.putrequest("POST", path)
        connection.putheader(*header)
        connection.endheaders()
        assert connection.getresponse().status == status


def test_no_field_takes_a_path(server, crosswalk_file):
    path = str(crosswalk_file)
    requests = [
        ("code", {"title": "baker", "model": path}),
        ("convert", {"codes": ["G1"], "crosswalks": [path]}),
        ("convert", {"codes": ["G1"], "taxonomy": path}),
        ("convert", {"codes": ["G1"], "crosswalks": ["grades"], "weights": path}),
        ("code-reviews", {"upload": str(crosswalk_file.parent)}),
        ("crosswalk-reviews", {"source": path, "target": "soc"}),
    ]
    statuses = [server.send_request("POST", route, json=body).status_code for route, body in requests]
    assert statuses == [404, 404, 404, 422, 404, 404]


def test_an_upload_name_cannot_escape_its_directory(server):
    upload_id = server.upload_file("title\nbaker\n", "../..\\.jobs:1.csv")
    assert [path.name for path in (server.data_directory / "uploads" / upload_id).iterdir()] == ["jobs_1.csv"]


def test_a_port_in_use_is_one_clear_message(server, run_metier):
    result = run_metier("serve", "--port", urlsplit(server.url).port)
    assert result.returncode == 1
    assert "Cannot listen" in result.stderr
    assert "Traceback" not in result.stderr
