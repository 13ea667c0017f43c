"""The built-in taxonomies `soc` and `isco` for other packages, regardless of what is installed."""

from collections.abc import Sequence

from metier.taxonomy.readers.groups import ISCO_LEVELS, SOC_LEVELS, get_soc_parent
from metier.taxonomy.readers.package_data import (
    list_isco_languages,
    read_employer_passages,
    read_isco_phrases,
    read_isco_terms,
    read_isco_tree,
    read_soc_nodes,
    read_soc_postings,
    read_soc_tree,
    read_workplace_titles,
)
from metier.taxonomy.taxonomy import Taxonomy

__all__ = [
    "ISCO_LEVELS",
    "SOC_LEVELS",
    "get_soc_parent",
    "list_isco_languages",
    "read_employer_passages",
    "read_isco",
    "read_isco_phrases",
    "read_isco_terms",
    "read_soc",
    "read_soc_nodes",
    "read_soc_postings",
    "read_workplace_titles",
]


def read_soc() -> Taxonomy:
    """Return SOC 2018 with the O*NET-SOC 2019 occupations, and the built-in titles as terms."""
    return Taxonomy.from_tree(read_soc_tree())


def read_isco(languages: Sequence[str] = ("en",)) -> Taxonomy:
    """Return ISCO-08 with its English group titles, and the built-in titles of `languages` as terms."""
    return Taxonomy.from_tree(read_isco_tree(languages))
