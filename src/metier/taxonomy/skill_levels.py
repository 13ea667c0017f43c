"""The skill level, from 1 to 4, that the ILO's definitions of ISCO-08 give to each group."""

import re

from metier.errors import MetierError
from metier.taxonomy.tree import TaxonomyTree

# Major groups 0 and 1 span several skill levels, so only their sub-major groups have one.
_SKILL_LEVELS_BY_GROUP = {
    **{"01": 4, "02": 2, "03": 1},
    **{"11": 4, "12": 4, "13": 4, "14": 3},
    **{"2": 4, "3": 3, "4": 2, "5": 2, "6": 2, "7": 2, "8": 2, "9": 1},
}
_ISCO_NAME = re.compile(r"(isco|esco)([:+].*)?")
# A taxonomy of another name is ISCO-08, or extends it, if it has this fraction of ISCO-08's codes.
_MIN_ISCO_COVERAGE = 0.98
_SUB_MAJOR_DEPTH = 1


def is_isco_taxonomy(taxonomy: TaxonomyTree) -> bool:
    """Return whether the groups of `taxonomy` are those of ISCO-08, as ESCO's are."""
    if _ISCO_NAME.fullmatch(taxonomy.name):
        return True
    from metier.taxonomy.builtin import read_isco  # Coding with a saved model imports no reader.

    is_included = read_isco().nodes["code"].is_in(taxonomy.nodes["code"].implode())
    return bool(is_included.sum() >= _MIN_ISCO_COVERAGE * len(is_included))


def compute_skill_levels(taxonomy: TaxonomyTree) -> list[int | None]:
    """Return the skill level of each node, or None for a node that spans several.

    Raises:
        MetierError: `taxonomy` is not based on ISCO-08.
    """
    if not is_isco_taxonomy(taxonomy):
        raise MetierError(
            f"`skill_level` is defined for ISCO-08 and ESCO, got {taxonomy.name}. "
            "Set `taxonomy` to isco or esco."
        )
    # A user's own codes under ISCO do not start with their group's digits.
    depth = min(_SUB_MAJOR_DEPTH, len(taxonomy.levels) - 1)
    return list(map(get_skill_level, taxonomy.nodes["code"].gather(taxonomy.ancestors[depth])))


def get_skill_level(code: str) -> int | None:
    """Return the skill level of an ISCO-08 or ESCO `code`, or None if it spans several."""
    return _SKILL_LEVELS_BY_GROUP.get(code[:2], _SKILL_LEVELS_BY_GROUP.get(code[:1]))
