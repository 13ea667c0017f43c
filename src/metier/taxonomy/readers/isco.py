"""The ILO's ISCO-08: the structure and definitions, and the index of occupational titles."""

import re

import polars as pl

from metier.taxonomy.readers.groups import (
    ISCO_LEVELS,
    add_digit_hierarchy,
    build_task_relations,
    extract_list_items,
)
from metier.taxonomy.readers.release import Release
from metier.taxonomy.tree import TaxonomyTree

_STRUCTURE_PATTERN = "isco ?08.* structure and definitions.*"
_INDEX_PATTERN = "index08.*|isco ?08.* index.*"
PUBLISHER = "isco"
FILE_PATTERN = f"{_STRUCTURE_PATTERN}|{_INDEX_PATTERN}"
_CODE_COLUMN = "ISCO 08 Code"


def read_release(release: Release) -> TaxonomyTree:
    """Return ISCO-08 with its definitions, example titles, tasks and, if present, its index."""
    structure = release.require_file(_STRUCTURE_PATTERN, "ISCO-08 EN Structure and definitions.xlsx")
    table = structure.read_table(
        "Level", _CODE_COLUMN, "Title EN", "Definition", "Tasks include", "Included occupations"
    )
    table = table.with_columns(code=pl.col(_CODE_COLUMN).str.zfill(pl.col("Level").cast(pl.UInt8)))
    nodes = add_digit_hierarchy(table.select("code", title="Title EN", description="Definition"), ISCO_LEVELS)
    units = table.filter(pl.col("Level") == "4")
    examples = extract_list_items(units, "Included occupations", r"\n\s*[-–•]\s*")
    terms = [examples.with_columns(kind=pl.lit("common"))]
    if index := release.find_file(_INDEX_PATTERN):
        entries = index.read_table("ISCO-08", "English title").select(code="ISCO-08", text="English title")
        entries = entries.drop_nulls().with_columns(pl.col("code").str.replace(r"^(\d{3})$", "0$1"))
        # The published index has a stray row that is not a unit group.
        entries = entries.join(units, on="code", how="semi", maintain_order="left")
        texts = pl.Series("text", map(to_natural_order, entries["text"]), pl.String)
        terms.append(entries.with_columns(texts, kind=pl.lit("index")))
    return TaxonomyTree.build(
        name=PUBLISHER,
        release="08",
        language="en",
        levels=ISCO_LEVELS,
        nodes=nodes,
        terms=pl.concat(terms),
        relations=build_task_relations(
            extract_list_items(units, "Tasks include", r"(?:^|\n|;)\s*\(?[a-z]\)\s*")
        ),
    )


def to_natural_order(entry: str) -> str:
    """Convert an `entry` like `Operator, machine: weaving (laces)` to `Weaving machine operator (laces)`."""
    notes = re.findall(r"\(([^()]*)\)", entry)
    title, _, qualifier = (part.strip() for part in re.sub(r"\([^()]*\)", " ", entry).partition(":"))
    head, *modifiers = (part.strip() for part in title.split(","))
    if len(modifiers) > 1 and re.search(r"\b(and|or)\b", modifiers[-1]):  # Maker, sail, tent and awning
        modifiers = [", ".join(modifiers)]
    if re.search(r",|\b(of|or|except|in|for)\b", qualifier):  # A phrase cannot precede the head noun.
        notes.insert(0, qualifier)
    elif qualifier:
        modifiers.append(qualifier)
    if modifiers and re.match(r"(of|for|in) ", modifiers[0]):  # Teacher, of gifted children
        head = f"{head} {modifiers.pop(0)}"
    if modifiers and head[1:2].islower():
        head = head[0].lower() + head[1:]
    text = " ".join(" ".join([*reversed(modifiers), head, *(f"({note})" for note in notes)]).split())
    return text[:1].upper() + text[1:]
