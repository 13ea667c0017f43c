"""Taxonomy search, restricted to the codes that a review may assign."""

import re
from difflib import get_close_matches
from functools import lru_cache

import numpy as np
import polars as pl

from metier.errors import MetierError
from metier.taxonomy.taxonomy import Taxonomy

_CODE_SEPARATOR = r"[\W_]"
_WORD = r"[^\W\d_]{4,}"
# The `difflib` ratio. It allows about one edit in five letters.
_MIN_SPELLING_SIMILARITY = 0.8


def get_level_rows(taxonomy: Taxonomy, level: str) -> np.ndarray:
    """Return the sorted row indices of the nodes at `level`, and of any leaves above it."""
    return np.unique(taxonomy.ancestors[taxonomy.get_level_index(level), taxonomy.occupations])


def roll_up_code(taxonomy: Taxonomy, code: str, level: str) -> str:
    """Return `code`, or its ancestor at `level` if it is deeper.

    Raises:
        MetierError: `code` is unknown, or is a group above `level`.
    """
    row = taxonomy.ancestors[taxonomy.get_level_index(level), taxonomy.get_node_index(code)]
    if row not in get_level_rows(taxonomy, level):
        raise MetierError(
            f'"{code}" is a group above the review\'s level, "{level}". Choose a code within it.'
        )
    return taxonomy.nodes["code"][int(row)]


def search_nodes(taxonomy: Taxonomy, query: str, level: str | None = None) -> pl.DataFrame:
    """Return the `code`, `title` and `match` of the nodes whose code or titles match `query`.

    A code may be a prefix, and may lack its separators. Spelling is corrected if nothing else matches.
    With a `level`, a deeper node is rolled up to it, and a group above it is replaced by its members at
    that level, which are listed last.
    """
    matches = _find_matches(taxonomy, query.strip())
    if level is None:
        return matches
    ancestors = taxonomy.ancestors[taxonomy.get_level_index(level)]
    level_rows = get_level_rows(taxonomy, level)
    assignable_rows = set(level_rows.tolist())
    direct_matches, member_matches = [], []
    for code, match in matches["code", "match"].iter_rows():
        row = int(ancestors[taxonomy.get_node_index(code)])
        if row in assignable_rows:
            direct_matches.append((row, match))
        else:
            members = level_rows[taxonomy.ancestors[taxonomy.depths[row], level_rows] == row]
            member_matches += [(member, match) for member in members.tolist()]
    results = pl.DataFrame(
        direct_matches + member_matches, {"row": pl.Int64, "match": pl.String}, orient="row"
    )
    results = results.unique("row", keep="first", maintain_order=True)
    return taxonomy.nodes[results["row"]].select("code", "title", match=results["match"])


def _find_matches(taxonomy: Taxonomy, query: str) -> pl.DataFrame:
    nodes = taxonomy.nodes.select("code", "title", match="code")
    if query in taxonomy:
        return nodes.filter(code=query)
    matches = taxonomy.search(query)
    if any(map(str.isdigit, query)):
        prefix = re.sub(_CODE_SEPARATOR, "", query).lower()
        bare_code = pl.col("code").str.replace_all(_CODE_SEPARATOR, "").str.to_lowercase()
        code_matches = nodes.filter(bare_code.str.starts_with(prefix))
        matches = pl.concat([code_matches, matches]).unique("code", keep="first", maintain_order=True)
    if matches.is_empty():
        return taxonomy.search(re.sub(_WORD, lambda word: _correct_word(taxonomy, word[0]), query.lower()))
    return matches


def _correct_word(taxonomy: Taxonomy, word: str) -> str:
    """Return the most similar word of the taxonomy's titles, or `word` if none is similar."""
    vocabulary = _get_vocabulary(taxonomy)
    if vocabulary.str.contains(word, literal=True).any():
        return word
    # Comparing every word in Python would take too long for a search as one types.
    shared_letters = vocabulary.str.count_matches(f"[{word}]")
    candidates = vocabulary.filter(shared_letters >= _MIN_SPELLING_SIMILARITY * vocabulary.str.len_chars())
    return next(iter(get_close_matches(word, candidates.to_list(), 1, _MIN_SPELLING_SIMILARITY)), word)


@lru_cache(8)
def _get_vocabulary(taxonomy: Taxonomy) -> pl.Series:
    terms = taxonomy.terms.filter(~pl.col("kind").is_in(["keyword", "answer"]))
    titles = pl.concat([taxonomy.nodes["title"], terms["text"]])
    return titles.str.to_lowercase().str.extract_all(_WORD).explode().drop_nulls().unique()
