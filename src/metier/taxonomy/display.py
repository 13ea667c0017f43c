"""A taxonomy's summary, tree and nodes as lines of text."""

from collections import defaultdict
from collections.abc import Iterator

import polars as pl

from metier.errors import format_items
from metier.taxonomy.taxonomy import Taxonomy

_INDENT = "  "
_MAX_TITLES_SHOWN = 20
_MAX_RELATIONS_SHOWN = 5


def format_summary(taxonomy: Taxonomy) -> str:
    """Return one line with the name, the release, the node count of each level and the term count."""
    counts = dict(taxonomy.nodes["level"].value_counts().iter_rows())
    levels = ", ".join(f"{level} {counts.get(level, 0):,}" for level in taxonomy.levels)
    return f"{taxonomy.name}, release {taxonomy.release}: {levels}; {taxonomy.terms.height:,} titles"


def iter_tree_lines(taxonomy: Taxonomy, code: str | None = None, depth: int | None = None) -> Iterator[str]:
    """Yield an indented line for each descendant of a node.

    Args:
        taxonomy: The tree.
        code: The node, or None for the whole tree.
        depth: Number of levels to show. 0 or None shows all.
    """
    children = defaultdict(list)
    # Shorter codes first, so that 2654.2 comes before 2654.10.
    nodes = taxonomy.nodes.sort(pl.col("code").str.len_chars(), "code")
    for parent, child, title in nodes.select("parent", "code", "title").iter_rows():
        children[parent].append((child, title))

    def iter_descendants(parent: str | None, indent: int) -> Iterator[str]:
        for child, title in children[parent]:
            yield f"{_INDENT * indent}{child}  {title}"
            if indent + 1 != depth:
                yield from iter_descendants(child, indent + 1)

    return iter_descendants(code, 0)


def iter_node_lines(taxonomy: Taxonomy, code: str, depth: int | None = 1) -> Iterator[str]:
    """Yield the ancestors of `code`, `depth` levels of its descendants, and its attributes."""
    path = taxonomy.path(code)
    for indent, node in enumerate(path):
        yield f"{_INDENT * indent}{node.code}  {node.title}"
    for line in iter_tree_lines(taxonomy, code, depth):
        yield _INDENT * len(path) + line
    yield ""
    for name, value in _format_attributes(taxonomy, code).items():
        if value:
            yield f"{name}: {value}"


def _format_attributes(taxonomy: Taxonomy, code: str) -> dict[str, str | None]:
    node = taxonomy[code]
    attributes = {
        "Level": node.level,
        "URI": node.uri,
        "Description": node.description,
        "Employment": f"{node.employment:,.0f}" if node.employment else None,
        "Median wage": f"{node.median_wage:,.0f}" if node.median_wage else None,
    }
    terms = taxonomy.terms.filter(code=code).group_by("kind", maintain_order=True).agg("text")
    for kind, texts in terms.iter_rows():
        attributes[f"Titles ({kind})"] = format_items(dict.fromkeys(texts), _MAX_TITLES_SHOWN)
    links = taxonomy.relations.filter(source=code).sort("importance", descending=True, maintain_order=True)
    labels = links.group_by("relation", maintain_order=True).agg(pl.coalesce("label", "target"))
    for relation, texts in labels.iter_rows():
        attributes[relation.replace("_", " ").capitalize()] = format_items(texts, _MAX_RELATIONS_SHOWN)
    return attributes
