"""Resolution of a code, URI or free text to an occupation of a careers model."""

from collections.abc import Collection
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import polars as pl

from metier.careers.attributes import has_soc_levels
from metier.errors import MetierError, format_items
from metier.taxonomy.code_resolver import SOC_CODE, CodeResolver
from metier.taxonomy.taxonomy import Taxonomy

if TYPE_CHECKING:
    from metier.coding.coder import Coder

# Free text that is coded with a lower confidence is rejected.
_MIN_CONFIDENCE = 0.2
_CANDIDATE_COUNT = 4


class OccupationMatch(NamedTuple):
    """The occupation that an input resolves to.

    Attributes:
        code: Its code.
        title: Its official title.
        confidence: The coder's confidence, or None if the input was a code or an official title.
        others: The coder's next candidates, each as "title (code)".
    """

    code: str
    title: str
    confidence: float | None = None
    others: tuple[str, ...] = ()


class OccupationResolver:
    """Resolves inputs to the occupations in `attributes`, using the coder only for free text."""

    def __init__(self, taxonomy: Taxonomy, attributes: pl.DataFrame) -> None:
        self._taxonomy = taxonomy
        self._titles = dict(attributes.select("code", "title").iter_rows())
        unique_titles = attributes.with_columns(pl.col("title").str.to_lowercase()).unique(
            "title", keep="none"
        )
        self._codes_by_title = dict(unique_titles.select("title", "code").iter_rows())
        self._is_soc = has_soc_levels(taxonomy)

    @cached_property
    def coder(self) -> Coder:
        """The built-in model for SOC and O*NET, and otherwise the taxonomy's own."""
        from metier.coding.coder import Coder

        return Coder.load() if self._is_soc else Coder.load(taxonomy=self._taxonomy)

    @cached_property
    def _code_resolver(self) -> CodeResolver:
        return CodeResolver.from_taxonomy(self._taxonomy)

    def resolve(self, occupation: str) -> OccupationMatch:
        """Return the match of a code, URI, official title or free text, or raise `MetierError`."""
        text = " ".join(str(occupation).split())
        if not text:
            raise MetierError("Name an occupation, by its title or its code.")
        code = text if text in self._taxonomy else self._codes_by_title.get(text.lower())
        if code:
            return self._match_code(code)
        if any(map(str.isdigit, text)):
            resolution = self._code_resolver.resolve(text)
            if resolution.code:
                return self._match_code(resolution.code)
            if not any(map(str.isalpha, text)) or SOC_CODE.fullmatch(text):
                raise MetierError(f'In {self._taxonomy.name}, "{text[:80]}" {resolution.cause}.')
        return self._code_text(text)

    def look_up_codes(self, values: Collection[str]) -> dict[str, str]:
        """Return the code of each of `values` that is a code, a URI or an official title."""
        codes = {value: self._codes_by_title.get(value.lower()) for value in values}
        if numbered_values := [value for value in values if any(map(str.isdigit, value))]:
            resolutions = self._code_resolver.resolve_column(numbered_values)
            codes |= {value: resolution.code for value, resolution in resolutions.items() if resolution.code}
        return {value: code for value, code in codes.items() if code}

    def _code_text(self, text: str) -> OccupationMatch:
        answer = self.coder.code(text, level=len(self._taxonomy.levels), top=_CANDIDATE_COUNT)
        labels = [
            f"{candidate.title} ({candidate.code})"
            for candidate in (answer, *answer.alternatives)
            if candidate.code
        ]
        if answer.code is None or answer.confidence < _MIN_CONFIDENCE:
            suggestion = f" The nearest are: {'; '.join(labels)}." if labels else ""
            raise MetierError(
                f'"{text[:80]}" does not name one occupation.{suggestion} Give a fuller job title, or a code.'
            )
        return self._match_code(answer.code)._replace(confidence=answer.confidence, others=tuple(labels[1:]))

    def _match_code(self, code: str) -> OccupationMatch:
        """Return the occupation for the node `code`: itself, its `.00`, or an only child with its title.

        A SOC code without a profile resolves to the occupation of the built-in taxonomy.
        """
        for candidate in (code, f"{code}.00"):
            if candidate in self._titles:
                return OccupationMatch(candidate, self._titles[candidate])
        node = self._taxonomy[code]
        descendants = [candidate for candidate in self._titles if node in self._taxonomy.path(candidate)]
        if len(descendants) == 1 and self._titles[descendants[0]] == node.title:
            return OccupationMatch(descendants[0], node.title)
        if descendants:
            choices = format_items(f"{self._titles[candidate]} ({candidate})" for candidate in descendants)
            raise MetierError(f"{node.title} ({code}) is a group. Choose one of: {choices}.")
        if self._is_soc and (builtin_code := f"{code}.00"[:10]) in Taxonomy.load("soc"):
            return OccupationMatch(builtin_code, node.title)
        raise MetierError(f"{self._taxonomy.name} has no profile of {node.title} ({code}).")
