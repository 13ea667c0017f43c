"""`Jobs`, the batch of job text that scorers read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from metier.text.normalization import END, has_letters, normalize_texts, split_title_keys


class ManualDecision(NamedTuple):
    """A person's decision in the answer columns of a table that was coded before."""

    row_index: int
    status: str
    code: str | None
    title: str | None
    model: str | None
    is_reviewed: bool


@dataclass(frozen=True)
class Jobs:
    """Parallel lists of job text. A missing text is "", and a field that no job has is None.

    Attributes:
        contexts: Industries or workplaces.
        manual_decisions: Read only by `Coder.predict`. The methods that return other `Jobs` omit it.
    """

    titles: list[str]
    descriptions: list[str] | None = None
    contexts: list[str] | None = None
    manual_decisions: Sequence[ManualDecision] = field(default=(), kw_only=True)

    def __len__(self) -> int:
        return len(self.titles)

    @property
    def fields(self) -> tuple[list[str] | None, ...]:
        """The titles, descriptions and contexts."""
        return self.titles, self.descriptions, self.contexts

    def slice(self, start: int, length: int) -> Jobs:
        """Return at most `length` jobs from the index `start`."""
        return self._map_fields(lambda texts: texts[start : start + length])

    def take(self, indices: list[int]) -> Jobs:
        """Return the jobs at `indices`, reusing `normalized_titles` if it is cached."""
        jobs = self._map_fields(lambda texts: [texts[index] for index in indices])
        if "normalized_titles" in vars(self):
            titles = self.normalized_titles.split(END)
            vars(jobs)["normalized_titles"] = "".join([f" {titles[index]}{END} " for index in indices])
        return jobs

    def with_contexts(self, contexts: list[str] | None) -> Jobs:
        """Return these jobs with other `contexts`, sharing the cached `normalized_titles`."""
        jobs = Jobs(self.titles, self.descriptions, contexts)
        vars(jobs)["normalized_titles"] = self.normalized_titles
        return jobs

    def _map_fields(self, select: Callable[[list[str]], list[str]]) -> Jobs:
        descriptions, contexts = (None if texts is None else select(texts) for texts in self.fields[1:])
        return Jobs(select(self.titles), descriptions, contexts)

    @cached_property
    def normalized_titles(self) -> str:
        """The titles as one string from `normalize_texts`."""
        return normalize_texts(self.titles)

    @cached_property
    def normalized_titles_in_context(self) -> str:
        """`normalized_titles` with each context as a workplace: "teacher at high school".

        A context without letters is omitted, and a job without a title stays empty.
        """
        if self.contexts is None:
            return self.normalized_titles
        workplaces = {context: context if has_letters(context) else "" for context in set(self.contexts)}
        rows = zip(self.titles, self.contexts, self.title_keys, strict=True)
        return normalize_texts(
            [f"{title} at {workplaces[context]}" if key else "" for title, context, key in rows]
        )

    @cached_property
    def title_keys(self) -> list[str]:
        """Each title's key, which is equal for titles that differ only in case, accents or punctuation."""
        return split_title_keys(self.normalized_titles)
