"""The labels under which a text may state each skill: the taxonomy's own, short forms and common phrases."""

import re
from collections import Counter
from enum import IntEnum
from typing import NamedTuple

from metier.skills.catalog import SkillCatalog
from metier.skills.word_lists import read_phrases, read_word_set
from metier.taxonomy.relations import Relation

# The first word of this many products is a vendor's name.
_MIN_VENDOR_PRODUCTS = 8
# A product that this many occupations use is also known without its vendor's name.
_MIN_SHORT_NAME_OCCUPATIONS = 8
_QUALIFIER = re.compile(r" \(.*\)$")
_ACRONYM_AT_END = re.compile(r"(.+ .+) ([A-Z]{2,6})")
_CAPITAL = re.compile(r"[A-Z0-9]")


class LabelKind(IntEnum):
    TITLE = 0
    ALTERNATIVE = 1
    PHRASE = 2


class Label(NamedTuple):
    skill_index: int
    kind: LabelKind
    text: str


def list_labels(catalog: SkillCatalog) -> list[Label]:
    """Return the labels in the order of the skills. Each skill's title comes first."""
    titles = catalog.skills["skill_title"].to_list()
    first_words = Counter(title.partition(" ")[0] for title in titles)
    phrases = read_phrases() if catalog.language == "en" else {}
    details = catalog.details.select("labels", "relation", "occupation_count").iter_rows()
    labels = []
    for index, (title, (alternatives, relation, occupation_count)) in enumerate(
        zip(titles, details, strict=True)
    ):
        if relation == Relation.SOFTWARE:
            names = _shorten_product_name(title, first_words, occupation_count)
            alternatives = [
                name for name in names if name.lower() not in read_word_set("generic product names")
            ]
        labels.append(Label(index, LabelKind.TITLE, _QUALIFIER.sub("", title)))
        labels += [Label(index, LabelKind.ALTERNATIVE, _QUALIFIER.sub("", text)) for text in alternatives]
        labels += [Label(index, LabelKind.PHRASE, text) for text in phrases.get(title.lower(), ())]
    return labels


def detect_names(catalog: SkillCatalog) -> list[bool]:
    """Return whether each skill is a proper name, such as a product or a language, and has no paraphrase."""
    titles = catalog.skills["skill_title"]
    rows = zip(titles, catalog.details["relation"], strict=True)
    # O*NET starts nearly every title with a capital, and German every noun.
    has_meaningful_case = catalog.language != "de" and titles.str.contains("^[^A-Z]").sum() > len(titles) / 10
    return [
        relation == Relation.SOFTWARE or (has_meaningful_case and _is_capitalized(_QUALIFIER.sub("", title)))
        for title, relation in rows
    ]


def _is_capitalized(title: str) -> bool:
    return all(map(_CAPITAL.search, title.split()))


def _shorten_product_name(title: str, first_words: Counter[str], occupation_count: int) -> list[str]:
    """Return the short forms of an O*NET technology, as "AWS" for "Amazon Web Services AWS software"."""
    name = title.removesuffix(" software")
    vendor, _, product = name.partition(" ")
    if match := _ACRONYM_AT_END.fullmatch(name):
        initials = "".join(word[0] for word in re.split("[ -]+", match[1]) if word).upper()
        if sum(letter in initials for letter in match[2]) >= max(2, len(match[2]) - 1):
            return [match[1], match[2]] if occupation_count >= _MIN_SHORT_NAME_OCCUPATIONS else [match[1]]
    names = (
        [name]
        if name != title and _is_capitalized(name) and (product or name[1:] != name[1:].lower())
        else []
    )
    is_well_known = (
        first_words[vendor] >= _MIN_VENDOR_PRODUCTS and occupation_count >= _MIN_SHORT_NAME_OCCUPATIONS
    )
    return [*names, product] if is_well_known and product and _is_capitalized(product) else names
