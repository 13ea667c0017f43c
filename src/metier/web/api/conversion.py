"""The route for converting codes."""

from typing import Any, Literal

import polars as pl
from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from metier.crosswalk.titles import MIN_CONFIDENCE
from metier.errors import MetierError
from metier.web.api.fields import MAX_BATCH_SIZE, Level, Name, RequestModel, Text
from metier.web.services import get_services

router = APIRouter(prefix="/api", tags=["Conversion"])


class ConvertRequest(RequestModel):
    codes: list[Name | None] = Field(max_length=MAX_BATCH_SIZE, examples=[["15-1132"]])
    titles: list[Text | None] | None = Field(None, max_length=MAX_BATCH_SIZE)
    crosswalks: list[Name] = Field([], max_length=5, description="Names from /api/catalogue, as a chain")
    reverse: bool | None = None
    taxonomy: Name | None = Field(None, description="The taxonomy converted to, or rolled up in")
    source_taxonomy: Name | None = None
    level: Level = None
    expand: bool = False
    weights: Literal["equal", "employment", "crosswalk"] | None = None
    min_confidence: float = Field(MIN_CONFIDENCE, gt=0.5, le=1)


class ConvertResponse(BaseModel):
    rows: list[dict[str, Any]] = Field(description="`index` in the request, `code`, and `converted_*`")


@router.post("/convert", response_model=ConvertResponse, operation_id="convert")
def convert_codes(body: ConvertRequest, request: Request) -> Response:
    """Convert codes through crosswalks, or roll them up in a taxonomy."""
    registry = get_services(request).registry
    table = pl.DataFrame({"code": body.codes}, {"code": pl.String}).with_row_index()
    if body.titles is not None:
        if len(body.titles) != table.height:
            raise MetierError(f"There are {table.height:,} codes but {len(body.titles):,} titles.")
        table = table.with_columns(title=pl.Series(body.titles, dtype=pl.String))
    crosswalk = registry.get_crosswalk(
        tuple(body.crosswalks),
        reverse=body.reverse,
        target=body.taxonomy,
        source=body.source_taxonomy,
        level=body.level,
    )
    converted = crosswalk.convert(
        table,
        "code",
        title=None if body.titles is None else "title",
        expand=body.expand,
        weights=body.weights,
        min_confidence=body.min_confidence,
    )
    # Polars writes the JSON several times faster than rows are converted to Python objects and validated.
    return Response(f'{{"rows":{converted.write_json()}}}', media_type="application/json")
