"""Routes for coding job text."""

from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field
from pydantic_core import to_json
from starlette.concurrency import run_in_threadpool

from metier.coding import answers, predictions
from metier.coding.inputs import MAX_TITLE_LENGTH, build_jobs
from metier.errors import MetierError
from metier.web.api.fields import MAX_BATCH_SIZE, CodingOptions, Level, ModelName, RequestModel, Text
from metier.web.services import get_services

router = APIRouter(prefix="/api", tags=["Coding"])
_MAX_BATCH_CANDIDATES = 100_000


class Job(RequestModel):
    title: Text = Field("", examples=["night shift ICU RN"])
    description: Text | None = None
    context: Text | None = None


class CodeRequest(CodingOptions, Job):
    pass


class BatchRequest(CodingOptions):
    titles: list[Text | None] = Field(max_length=MAX_BATCH_SIZE)
    descriptions: list[Text | None] | None = Field(None, max_length=MAX_BATCH_SIZE)
    contexts: list[Text | None] | None = Field(None, max_length=MAX_BATCH_SIZE)


class ExplainRequest(Job):
    model: ModelName = None
    level: Level = None


class Candidate(BaseModel):
    code: str
    title: str
    confidence: float
    uri: str | None


class Answer(BaseModel):
    code: str | None
    title: str | None
    confidence: float | None
    status: str
    model: str
    uri: str | None
    alternatives: list[Candidate]
    path: list[Candidate]
    skill_level: int | None


class Answers(BaseModel):
    answers: list[Answer]


class Evidence(BaseModel):
    text: str
    effect: float


class Explanation(BaseModel):
    answer: Answer
    evidence: list[Evidence]
    examples: dict[str, list[str]]


def _serialize_candidate(candidate: answers.Candidate) -> dict[str, Any]:
    return {
        "code": candidate.code,
        "title": candidate.title,
        "confidence": candidate.confidence,
        "uri": candidate.uri,
    }


def _serialize_answer(answer: answers.Answer) -> dict[str, Any]:
    return {
        "code": answer.code,
        "title": answer.title,
        "confidence": answer.confidence,
        "status": answer.status,
        "model": answer.model,
        "uri": answer.uri,
        "alternatives": [_serialize_candidate(candidate) for candidate in answer.alternatives],
        "path": [_serialize_candidate(candidate) for candidate in answer.path],
        "skill_level": answer.skill_level,
    }


def _build_json_response(content: bytes) -> Response:
    """Send the JSON `content` without response validation, which would take as long as the coding."""
    return Response(content, media_type="application/json")


@router.post("/code", response_model=Answer, operation_id="code")
async def code_job(body: CodeRequest, request: Request) -> Response:
    """Code one title or posting."""
    services = get_services(request)
    registry = services.registry
    coder = registry.get_loaded_coder(body.model) or await run_in_threadpool(registry.get_coder, body.model)
    options = body.to_coder_arguments()
    is_title_only = len(body.title) <= MAX_TITLE_LENGTH and body.description is None and body.context is None
    # A static model codes a title faster than it can be dispatched to a thread.
    if is_title_only and coder.model.scorer == "static":
        answer = await services.batcher.submit_title(coder, body.title, options)
    else:
        options |= {"description": body.description, "context": body.context}
        answer = await run_in_threadpool(coder.code, body.title, **options)
    return _build_json_response(to_json(_serialize_answer(answer)))


@router.post("/code/batch", response_model=Answers, operation_id="code_batch")
def code_batch(body: BatchRequest, request: Request) -> Response:
    """Code many titles or postings. The answers are in input order."""
    candidate_count = len(body.titles) * body.top
    if candidate_count > _MAX_BATCH_CANDIDATES:
        raise MetierError(
            f"The number of titles times top must be at most {_MAX_BATCH_CANDIDATES:,}, "
            f"got {candidate_count:,}. Send fewer titles."
        )
    coder = get_services(request).registry.get_coder(body.model)
    level_index = coder.taxonomy.get_level_index(body.level)
    options = predictions.CodingOptions(
        level_index, body.top, body.min_confidence, body.all_levels, body.skill_level
    )
    jobs = build_jobs(body.titles, body.descriptions, body.contexts)
    return _build_json_response(b'{"answers":%s}' % coder.predict_json(jobs, options))


@router.post("/explain", response_model=Explanation, operation_id="explain")
def explain_answer(body: ExplainRequest, request: Request) -> Any:
    """Return each word's effect on the answer, and the taxonomy titles most similar to the job's."""
    coder = get_services(request).registry.get_coder(body.model)
    explanation = coder.explain(
        body.title, description=body.description, context=body.context, level=body.level
    )
    return {
        "answer": _serialize_answer(explanation.answer),
        "evidence": [{"text": term.text, "effect": term.effect} for term in explanation.evidence],
        "examples": explanation.examples,
    }
