"""Explanation of an answer by ablation, which works with any scorer."""

from collections.abc import Callable, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

import numpy as np
import polars as pl

from metier.coding.answers import Answer, Candidate
from metier.coding.inputs import build_jobs
from metier.coding.predictions import CONFIDENCE_DECIMALS, STATUS_LABELS, Status
from metier.taxonomy.taxonomy import Taxonomy
from metier.text.jobs import Jobs
from metier.text.normalization import compute_title_keys, to_plain_text

CANDIDATE_COUNT = 3
_EXAMPLE_COUNT = 4
# A major group has thousands of titles, too many for SequenceMatcher.
_MAX_COMPARED_TITLES = 60


class Evidence(NamedTuple):
    """A word or field of the input. `effect` is the confidence that the answer loses without it."""

    text: str
    effect: float


class Explanation(NamedTuple):
    """An answer with its evidence. `examples` maps each candidate's code to its most similar titles."""

    answer: Answer
    evidence: list[Evidence]
    examples: dict[str, list[str]]

    def __str__(self) -> str:
        answer = self.answer
        if answer.code is None:
            return f"No code: {answer.status}"
        lines = [f"{answer.code}  {answer.title}  ({answer.confidence:.2f}, {answer.status})", "", "Path"]
        lines += [f"  {group.confidence:.2f}  {group.code}  {group.title}" for group in answer.path]
        if self.evidence:
            lines += ["", "Confidence that each part adds"]
            lines += [f"  {item.effect:+.2f}  {item.text}" for item in self.evidence]
        lines += ["", "Candidates, with their closest titles"]
        candidates: list[Answer | Candidate] = [answer, *answer.alternatives]
        for candidate in candidates:
            lines.append(f"  {candidate.confidence:.2f}  {candidate.code}  {candidate.title}")
            lines.append(f"        {'; '.join(self.examples[str(candidate.code)])}")
        return "\n".join(lines)


def explain_answer(
    job: Jobs,
    answer: Answer,
    taxonomy: Taxonomy,
    compute_confidences: Callable[[Jobs, Sequence[Sequence[str]]], list[np.ndarray]],
) -> Explanation:
    """Return the effect of removing each word, the description and the context, and similar titles.

    Args:
        job: Exactly one job.
        answer: Its answer, with alternatives and path.
        taxonomy: The source of the similar titles.
        compute_confidences: The coder's `compute_confidences` method.
    """
    if answer.code is None or answer.confidence is None:
        return Explanation(answer, [], {})
    title, description, context = (texts[0] if texts else "" for texts in job.fields)
    codes = [answer.code, *(candidate.code for candidate in answer.alternatives)]
    examples = {code: _find_similar_titles(title, code, taxonomy) for code in codes}
    if answer.status == STATUS_LABELS[Status.override]:
        return Explanation(answer, [], examples)

    words = to_plain_text([title])[0].split()
    ablations = [
        (word, " ".join(words[:index] + words[index + 1 :]), description, context)
        for index, word in enumerate(words)
        if any(map(str.isalnum, word))
    ]
    if description:
        ablations.append(("(the description)", title, "", context))
    if context:
        ablations.append(("(the context)", title, description, ""))
    removed_texts, *fields = zip(*ablations, strict=True)
    confidences = compute_confidences(build_jobs(*fields), [[answer.code]] * len(ablations))
    effects = [round(answer.confidence - array.item(), CONFIDENCE_DECIMALS) for array in confidences]
    return Explanation(answer, list(map(Evidence, removed_texts, effects, strict=True)), examples)


def _find_similar_titles(title: str, code: str, taxonomy: Taxonomy) -> list[str]:
    """Return the titles at or under `code` that are spelled most like `title`, in any word order."""
    node = taxonomy.get_node_index(code)
    subtree = taxonomy.nodes.filter(taxonomy.ancestors[taxonomy.depths[node]] == node)
    is_title = pl.col("kind") != "keyword"
    terms = taxonomy.terms.filter(pl.col("code").is_in(subtree["code"].implode()), is_title)
    texts = list(dict.fromkeys([*subtree["title"], *terms["text"]]))
    if len(texts) > _MAX_COMPARED_TITLES:
        texts = _select_by_shared_trigrams(title, texts)
    query, *keys = (" ".join(sorted(key.split())) for key in compute_title_keys([title, *texts]))
    similarities = {
        text: SequenceMatcher(None, key, query).ratio() for text, key in zip(texts, keys, strict=True)
    }
    return sorted(texts, key=similarities.__getitem__, reverse=True)[:_EXAMPLE_COUNT]


def _select_by_shared_trigrams(title: str, texts: list[str]) -> list[str]:
    """Return the `texts` that share the most trigrams with `title` for their length, in input order."""
    key = compute_title_keys([title])[0]
    trigrams = list({key[start : start + 3] for start in range(max(len(key) - 2, 1))})
    column = pl.Series(texts)
    shared_counts = column.str.to_lowercase().str.extract_many(trigrams, overlapping=True).list.n_unique()
    similarities = shared_counts / (column.str.len_chars() + len(key))
    indices = similarities.arg_sort(descending=True).head(_MAX_COMPARED_TITLES)
    return column.gather(indices.sort()).to_list()
