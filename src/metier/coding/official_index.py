"""Exact lookup of titles in a taxonomy's official coding index."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import polars as pl

from metier.taxonomy.taxonomy import Taxonomy
from metier.text.jobs import Jobs
from metier.text.normalization import compute_title_keys, has_letters

# The probability reserved for an entry that applies in every industry, or whose qualifier fits the context.
_MATCH_PROBABILITY = 0.9
# For the unqualified entry of a title whose code varies by industry: with no context, and with a context
# that fits no qualifier. The scorer can outweigh the second.
_NO_INDUSTRY_PROBABILITY = 0.7
_OTHER_INDUSTRY_PROBABILITY = 0.45

_STOP_WORDS = frozenset(
    "and of the dept establishment good product service trade industry company sector work".split()  # noqa: SIM905
)
_SYNONYMS = {
    **dict.fromkeys(("manufacturing", "manufacture", "manufacturer", "mfr", "factory", "mill"), "making"),
    **dict.fromkeys(("shop", "store", "supermarket"), "retail"),
    "nhs": "hospital",
    "rail": "railway",
    "telecommunication": "telecom",
    "educational": "education",
}


class _Entry(NamedTuple):
    code: str
    industry: str | None


class OfficialIndex:
    """The taxonomy's terms of the kind "index", by title key. Most taxonomies have none."""

    def __init__(self, taxonomy: Taxonomy) -> None:
        self._taxonomy = taxonomy
        terms = taxonomy.terms.filter(pl.col("kind") == "index")
        keys = compute_title_keys(terms["text"].to_list())
        self._entries: dict[str, list[_Entry]] = defaultdict(list)
        for key, row in zip(keys, terms.select("code", "industry").iter_rows(), strict=True):
            self._entries[key].append(_Entry._make(row))
        self._entries.pop("", None)

    def iter_matches(self, jobs: Jobs) -> Iterator[tuple[int, np.ndarray, float]]:
        """Yield (job index, occupation indices, reserved probability) for each job with exactly one code."""
        if not self._entries:
            return
        taxonomy = self._taxonomy
        for job, key in enumerate(jobs.title_keys):
            if key not in self._entries:
                continue
            context = jobs.contexts[job] if jobs.contexts else ""
            codes, probability = _select_codes(self._entries[key], context)
            if len(codes) == 1:
                node = taxonomy.node_indices[codes.pop()]
                ancestors = taxonomy.ancestors[taxonomy.depths[node], taxonomy.occupations]
                yield job, np.flatnonzero(ancestors == node), probability


def _select_codes(entries: list[_Entry], context: str) -> tuple[set[str], float]:
    """Return the codes whose qualifier fits `context` best, or the unqualified ones, and a probability."""
    stems = _extract_stems(context if has_letters(context) else "")
    scores = [(_score_qualifier(industry, stems), code) for code, industry in entries if industry and stems]
    if best_score := max((score for score, _ in scores), default=0):
        return {code for score, code in scores if score == best_score}, _MATCH_PROBABILITY
    default_codes = {entry.code for entry in entries if entry.industry is None}
    if all(entry.code in default_codes for entry in entries):
        return default_codes, _MATCH_PROBABILITY
    return default_codes, _OTHER_INDUSTRY_PROBABILITY if stems else _NO_INDUSTRY_PROBABILITY


def _score_qualifier(qualifier: str, context_stems: frozenset[str]) -> int:
    """Return the number of stems that `qualifier` shares with the context, or 0 if it is not satisfied.

    Commas separate alternatives ("rope, twine manufacturing"), and colons conditions ("mine: not coal").
    """
    shared_count = 0
    for condition in qualifier.split(":"):
        required, *excluded = re.split(r"\b(?:not|except)\b", condition)
        if any(context_stems & _extract_stems(phrase) for phrase in excluded):
            return 0
        # "Manufacturing" applies to every alternative.
        manufacturing = _extract_stems(required) & _extract_stems("making")
        alternatives = [stems | manufacturing for stems in map(_extract_stems, required.split(",")) if stems]
        match_sizes = [len(stems) for stems in alternatives if stems <= context_stems]
        if alternatives and not match_sizes:
            return 0
        shared_count += max(match_sizes, default=0)
    return shared_count


@lru_cache(maxsize=65536)
def _extract_stems(text: str) -> frozenset[str]:
    """Return the words of `text` without English suffixes and stop words.

    `text.stemming` truncates instead, which would not equate "mine" with "mining".
    """
    key = compute_title_keys([text])[0]
    singular_words = re.sub(r"(?<=\w{3})s\b", "", re.sub(r"ies\b", "y", key)).split()
    words = (_SYNONYMS.get(word, word) for word in singular_words if word not in _STOP_WORDS)
    return frozenset(re.sub(r"(?<=...)(ing|e)$", "", word) for word in words)
