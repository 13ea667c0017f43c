"""Field types and base models that several routes share."""

from typing import Annotated, Any, Literal

from fastapi import Path, Query
from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from metier.coding.predictions import MAX_CANDIDATES

MAX_BATCH_SIZE = 10_000

Text = Annotated[str, Field(max_length=1_000_000)]
Name = Annotated[str, Field(max_length=300)]
ReviewerName = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100)]
NonNegativeInt = Annotated[int, Field(ge=0, le=2**31)]
Probability = Annotated[float, Field(ge=0, le=1)]
Level = Annotated[
    Name | NonNegativeInt | None, Field(description="A level's name, or its number from 1 at the top")
]
ModelName = Annotated[Name | None, Field(description="One of /api/catalogue's models; the first by default")]
TableFormat = Literal["csv", "tsv", "xlsx", "parquet", "jsonl", "dta", "sav"]
ReviewId = Annotated[str, Path(alias="review")]
ItemNumber = Annotated[int, Path(alias="number", ge=0, le=2**31)]
SearchQuery = Annotated[str, Query(alias="q", min_length=1, max_length=200, examples=["nurse"])]
SearchLimit = Annotated[int, Query(ge=1, le=10_000)]


class RequestModel(BaseModel):
    """Rejects unknown fields, so that a misspelt option is an error."""

    model_config = ConfigDict(extra="forbid")


class CodingOptions(RequestModel):
    model: ModelName = None
    level: Level = None
    top: int = Field(1, ge=1, le=MAX_CANDIDATES)
    min_confidence: Probability | None = None
    all_levels: bool = False
    skill_level: bool = Field(False, description="Add the skill level of an ISCO-08 or ESCO code")

    def to_coder_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments for `Coder.code`."""
        return {
            "level": self.level,
            "top": self.top,
            "min_confidence": self.min_confidence,
            "all_levels": self.all_levels,
            "skill_level": self.skill_level,
        }
