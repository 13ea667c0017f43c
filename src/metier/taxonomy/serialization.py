"""Storing a taxonomy inside another archive, such as a model's."""

from collections.abc import Mapping
from typing import Any

from metier.taxonomy.taxonomy import Taxonomy


def pack_taxonomy(taxonomy: Taxonomy) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Return the JSON header and the archive members of `taxonomy`."""
    return taxonomy.to_archive()


def unpack_taxonomy(header: Mapping[str, Any], members: Mapping[str, bytes]) -> Taxonomy:
    """Return the taxonomy that `pack_taxonomy` gave this `header` and these `members` for."""
    return Taxonomy.from_archive(header, members)
