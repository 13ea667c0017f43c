"""Routes for occupation graphs, career moves and paths, and the matches of a résumé."""

from typing import Annotated, Any, Literal

import polars as pl
from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool

from metier.careers.documents import MAX_RESUME_LENGTH, extract_resume_text
from metier.web.api.fields import Name, RequestModel
from metier.web.api.uploads import BINARY_BODY
from metier.web.services import get_services

router = APIRouter(prefix="/api/careers", tags=["Careers"])
_MAX_ELEMENT_OCCUPATIONS = 12


class CareersRequest(RequestModel):
    taxonomy: Name | None = Field(None, description="A taxonomy name from /api/catalogue")


class OccupationRequest(CareersRequest):
    occupation: Name = Field(description="A job title or a code", examples=["dental assistant"])


class MoveFilters(CareersRequest):
    higher_pay: bool = False
    max_zone_rise: int | None = Field(None, ge=-5, le=5)
    barriers: bool = True


class MovesRequest(MoveFilters, OccupationRequest):
    top: int = Field(10, ge=1, le=100)
    into: bool = False
    by: Literal["advice", "likelihood", "similarity"] = "advice"


class PathRequest(MoveFilters):
    start: Name = Field(examples=["cashier"])
    end: Name = Field(examples=["accountant"])


class MatchesRequest(MoveFilters):
    text: str = Field(
        max_length=MAX_RESUME_LENGTH,
        description="A résumé or a list of skills",
        examples=["CPR, patient care, vital signs, phlebotomy"],
    )
    top: int = Field(10, ge=1, le=100)


class ElementRequest(CareersRequest):
    target: Annotated[str, Field(max_length=2000, description="An edge's `target`")]


class Edge(BaseModel):
    relation: str
    target: str
    label: str | None
    importance: float | None
    level: float | None


class Occupation(BaseModel):
    code: str
    title: str
    confidence: float | None = Field(description="The coder's confidence, if `occupation` was free text")
    others: list[str]
    description: str | None
    job_zone: int | None
    licence: str | None
    employment: float | None
    median_wage: float | None
    edges: list[Edge]


class OccupationSummary(BaseModel):
    code: str
    title: str


class Element(BaseModel):
    occupations: int
    largest: list[OccupationSummary]
    activities: list[str]


class Moves(BaseModel):
    basis: str
    moves: list[dict[str, Any]] = Field(description="The columns of `metier careers moves`")


class Matches(BaseModel):
    matches: list[dict[str, Any]] = Field(description="The columns of `metier careers match`")


class ResumeText(BaseModel):
    text: str


@router.get("/occupation", response_model=Occupation, operation_id="occupation")
def get_occupation(query: Annotated[OccupationRequest, Query()], request: Request) -> Any:
    """Return an occupation's statistics and graph edges, most important first."""
    careers = get_services(request).registry.get_careers(query.taxonomy)
    match = careers.find(query.occupation)
    careers = careers.select_source(match.code)
    ratings = careers.taxonomy.relations.filter(source=match.code).drop("source", "label")
    edges = careers.graph(match.code).filter(source=match.code)
    edges = edges.join(ratings, on=["relation", "target"], how="left", maintain_order="left")
    # A related occupation has no importance, and its level is its rank.
    edges = edges.sort("importance", "level", descending=[True, False], nulls_last=True, maintain_order=True)
    statistics = careers.occupations.row(by_predicate=pl.col("code") == match.code, named=True)
    description = careers.taxonomy[match.code].description
    match_fields = {
        "code": match.code,
        "title": match.title,
        "confidence": match.confidence,
        "others": match.others,
    }
    return statistics | match_fields | {"description": description, "edges": edges.to_dicts()}


@router.get("/element", response_model=Element, operation_id="element")
def get_element(query: Annotated[ElementRequest, Query()], request: Request) -> Any:
    """Return the occupations linked to a skill, task or other element, and a task's activities."""
    careers = get_services(request).registry.get_careers(query.taxonomy)
    graph = careers.graph()
    occupations = careers.occupations.join(
        graph.filter(target=query.target), left_on="code", right_on="source", how="semi"
    )
    largest = occupations.sort("employment", "code", descending=[True, False], nulls_last=True).head(
        _MAX_ELEMENT_OCCUPATIONS
    )
    activities = graph.filter(source=query.target)["label"].drop_nulls().to_list()
    return {"occupations": occupations.height, "largest": largest.to_dicts(), "activities": activities}


@router.get("/moves", operation_id="moves")
def list_moves(query: Annotated[MovesRequest, Query()], request: Request) -> Moves:
    """List suggested moves from an occupation, or into it."""
    careers = get_services(request).registry.get_careers(query.taxonomy)
    code = careers.find(query.occupation).code
    moves = careers.moves(code, **query.model_dump(exclude={"taxonomy", "occupation"}))
    return Moves(basis=careers.select_source(code).basis, moves=moves.to_dicts())


@router.get("/path", operation_id="stepping_stones")
def find_path(query: Annotated[PathRequest, Query()], request: Request) -> Moves:
    """Return the lowest-cost sequence of moves from `start` to `end`."""
    careers = get_services(request).registry.get_careers(query.taxonomy)
    codes = [careers.find(occupation).code for occupation in (query.start, query.end)]
    moves = careers.path(*codes, **query.model_dump(exclude={"taxonomy", "start", "end"}))
    return Moves(basis=careers.select_source(*codes).basis, moves=moves.to_dicts())


@router.post("/matches", operation_id="match_resume")
def match_resume(body: MatchesRequest, request: Request) -> Matches:
    """List the occupations that fit a person, with matched and missing skills. Nothing is stored."""
    careers = get_services(request).registry.get_careers(body.taxonomy)
    matches = careers.match(body.text, **body.model_dump(exclude={"taxonomy", "text"}))
    return Matches(matches=matches.to_dicts())


@router.post("/resume-text", operation_id="read_resume", openapi_extra=BINARY_BODY)
async def read_resume(request: Request) -> ResumeText:
    """Return the text of the PDF, Word or text file in the request body. It is read in memory."""
    # A résumé's file name often has the person's name, so it stays out of the URL, which proxies log.
    text = await run_in_threadpool(extract_resume_text, await request.body(), "The file")
    return ResumeText(text=text)
