"""The routes that extract skills from texts."""

import re
from itertools import accumulate, pairwise
from typing import Annotated

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from metier.review.coded_file import HTML_PATTERN
from metier.skills.extractor import DEFAULT_MIN_CONFIDENCE, MAX_TEXT_LENGTH, MAX_TOP
from metier.skills.statements import PADDING, mask_markup
from metier.web.api.fields import Name, Probability, RequestModel
from metier.web.services import get_services

router = APIRouter(prefix="/api", tags=["Skills"])

MAX_TEXT_COUNT = 1000
SkillText = Annotated[str, Field(max_length=MAX_TEXT_LENGTH)]


class SkillOptions(RequestModel):
    taxonomy: Name | None = Field(None, description="One of /api/catalogue's; the first by default")
    top: int | None = Field(None, ge=1, le=MAX_TOP)
    min_confidence: Probability = DEFAULT_MIN_CONFIDENCE


class SkillsRequest(SkillOptions):
    text: SkillText = Field(examples=["You will write Python and SQL."])
    plain_text: bool = Field(False, description="Convert an HTML `text` to plain text in the response")


class SkillsBatchRequest(SkillOptions):
    texts: list[SkillText] = Field(max_length=MAX_TEXT_COUNT)


class Skill(BaseModel):
    skill_code: str
    skill_title: str
    skill_confidence: float
    skill_evidence: str
    skill_uri: str | None = None
    evidence_start: int = Field(description="The evidence's offset in `text`, in Unicode code points")
    evidence_end: int = Field(description="The offset after its last code point")


class Skills(BaseModel):
    skills: list[Skill]


class TextSkills(Skills):
    text: str = Field(description="The text that the offsets refer to")


class SkillsBatch(BaseModel):
    results: list[Skills]


@router.post("/skills", operation_id="extract_skills")
def extract_skills(body: SkillsRequest, request: Request) -> TextSkills:
    """List the skills that a plain or HTML text states, most confident first."""
    skills = _extract_by_text([body.text], body, request)[0].skills
    result = TextSkills(text=body.text, skills=skills)
    return _remove_markup(result) if body.plain_text and re.search(HTML_PATTERN, body.text) else result


@router.post("/skills/batch", operation_id="extract_skills_batch")
def extract_skills_batch(body: SkillsBatchRequest, request: Request) -> SkillsBatch:
    """List the skills of each text, in the order of `texts`."""
    return SkillsBatch(results=_extract_by_text(body.texts, body, request))


def _extract_by_text(texts: list[str], options: SkillOptions, request: Request) -> list[Skills]:
    extractor = get_services(request).registry.get_skill_extractor(options.taxonomy)
    results = [Skills(skills=[]) for _ in texts]
    for row in extractor.extract(texts, options.top, options.min_confidence, offsets=True).to_dicts():
        results[row["row"] - 1].skills.append(Skill.model_validate(row))
    return results


def _remove_markup(result: TextSkills) -> TextSkills:
    """Return `result` with its HTML as the lines that the extractor read, and with offsets into those."""
    masked_text = mask_markup(result.text)
    spans = [(skill.evidence_start, skill.evidence_end) for skill in result.skills]
    offsets = sorted({0, len(masked_text)}.union(*spans))
    segments = [_collapse_white_space(masked_text[start:end]) for start, end in pairwise(offsets)]
    segments[0] = segments[0].lstrip()
    new_offsets = dict(zip(offsets, accumulate(map(len, segments), initial=0), strict=True))
    skills = [
        skill.model_copy(update={"evidence_start": new_offsets[start], "evidence_end": new_offsets[end]})
        for skill, (start, end) in zip(result.skills, spans, strict=True)
    ]
    return TextSkills(text="".join(segments).rstrip(), skills=skills)


def _collapse_white_space(masked_text: str) -> str:
    """Replace each run of white space with a line break or a space. Each list item starts a line."""
    text = masked_text.replace(PADDING, "").replace("•", "\n• ")
    return re.sub(r"\s+", lambda run: "\n" if "\r" in run[0] or "\n" in run[0] else " ", text)
