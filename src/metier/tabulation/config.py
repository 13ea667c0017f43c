"""The settings of a tabulation."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from metier.coding.coder import Coder
from metier.errors import MetierError
from metier.tabulation.dates import DATE_ORDERS
from metier.taxonomy.taxonomy import Taxonomy


@dataclass(frozen=True, kw_only=True)
class TabulationConfig:
    """The options of `tabulate`, which documents them."""

    by: str | Sequence[str] = ()
    level: str | int | None = None
    weight: str | None = None
    repost_key: str | Sequence[str] = ()
    date_order: str | None = None
    decimal: str | None = None
    code: str | None = None
    model: Coder | str | Path | None = None
    taxonomy: str | Path | Taxonomy | None = None
    encoder: str | None = None
    overrides: Any = None
    title: str | None = None
    description: str | None = None
    context: str | None = None

    def __post_init__(self) -> None:
        for name in ("by", "repost_key"):
            value = getattr(self, name)
            columns = (value,) if isinstance(value, str) else value or ()
            if not isinstance(columns, Sequence) or not all(isinstance(column, str) for column in columns):
                raise MetierError(f"`{name}` must be a column name or a list of them, got {value!r}.")
            object.__setattr__(self, name, tuple(columns))
        for name in ("weight", "code"):
            if not isinstance(value := getattr(self, name), str | None):
                raise MetierError(f"`{name}` must be a column name, got {type(value).__name__}.")
        if self.date_order not in (None, *DATE_ORDERS):
            raise MetierError(
                f'`date_order` must be one of {", ".join(DATE_ORDERS)}, got "{self.date_order}".'
            )
        if self.decimal not in (None, ".", ","):
            raise MetierError(f'`decimal` must be "." or ",", got "{self.decimal}".')
        if isinstance(self.model, Coder) and (self.encoder or self.overrides is not None):
            raise MetierError("`model` is a Coder, so give `encoder` and `overrides` to Coder.load instead.")
        if self.code is not None and self.requests_coding:
            raise MetierError(
                "`code` names a column of existing codes, so nothing is coded. "
                "Omit `title`, `description`, `context`, `encoder` and `overrides`."
            )

    @property
    def requests_coding(self) -> bool:
        """Whether an option is set that applies only to coding text."""
        options = (self.title, self.description, self.context, self.encoder, self.overrides)
        return any(option is not None for option in options)
