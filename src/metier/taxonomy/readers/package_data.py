"""The tables of `soc` and `isco` in the package data: published facts, and model-written titles."""

from collections.abc import Sequence

import polars as pl

from metier.storage import PACKAGE_DATA
from metier.taxonomy.readers.groups import ISCO_LEVELS, SOC_LEVELS
from metier.taxonomy.tree import TaxonomyTree

# Each cell of an ISCO title table starts with the most frequent titles.
_COMMON_TITLE_COUNT = 3


def read_soc_nodes() -> pl.DataFrame:
    """Return SOC's `code`, `title`, `parent`, `level`, `employment` and `median_wage`, all as text."""
    return _read_tables("soc/nodes.tsv")


def read_soc_tree() -> TaxonomyTree:
    """Return SOC 2018 with the O*NET-SOC 2019 occupations, and the built-in titles as terms."""
    return TaxonomyTree.build(
        name="soc",
        release="2018",
        language="en",
        levels=SOC_LEVELS,
        default_level="detailed",
        nodes=read_soc_nodes(),
        terms=_read_tables("soc/titles/*.tsv"),
    )


def read_soc_postings() -> pl.DataFrame:
    """Return the model-written postings: O*NET-SOC `code`, ISCO-08 code `isco`, `title` and `text`."""
    return _read_tables("soc/postings/*.tsv")


def read_employer_passages() -> list[str]:
    """Return model-written passages of postings about the employer, its offer and how to apply."""
    return _read_tables("soc/employers.tsv")["text"].to_list()


def read_workplace_titles() -> pl.DataFrame:
    """Return the `code`, `text` and `weight` of the workplaces' and postings' titles.

    A title with several codes has a row for each, and each code has half the weight of the one before.
    """
    rows = _read_tables("soc/workplaces/*.tsv").select(pl.all().str.split("|")).explode("titles")
    weight = 0.5 ** pl.int_range(pl.len()).over("index")
    return (
        pl.concat([rows, read_soc_postings().select(codes=pl.concat_list("code"), titles="title")])
        .with_row_index()
        .explode("codes")
        .with_columns(weight=weight)
        .select(code="codes", text="titles", weight=pl.col("weight") / pl.col("weight").sum().over("index"))
    )


def list_isco_languages() -> list[str]:
    """Return the ISO 639-1 codes of the languages that have built-in ISCO-08 titles."""
    return sorted(path.stem for path in (PACKAGE_DATA / "isco" / "titles").glob("*.tsv"))


def read_isco_terms(language: str) -> pl.DataFrame:
    """Return the `code`, `kind` and `text` of one language's ISCO-08 titles and duties."""
    table = _read_tables(f"isco/titles/{language}.tsv")
    titles, duties = (
        table.select("code", text=pl.col(column).str.split("|")).explode("text")
        for column in ("titles", "duties")
    )
    is_common = pl.int_range(pl.len()).over("code") < _COMMON_TITLE_COUNT
    kind = pl.when(is_common).then(pl.lit("common")).otherwise(pl.lit("other"))
    return pl.concat([titles.with_columns(kind=kind), duties.with_columns(kind=pl.lit("keyword"))])


def read_isco_phrases(language: str = "*") -> pl.DataFrame:
    """Return the `kind` and `text` of the non-answers, noise, frames and boilerplate of `language`."""
    return _read_tables(f"isco/phrases/{language}.tsv")


def read_isco_tree(languages: Sequence[str]) -> TaxonomyTree:
    """Return ISCO-08 with its English group titles, and the built-in titles of `languages` as terms."""
    language = languages[0] if len(languages) == 1 else "en"
    return TaxonomyTree.build(
        name="isco" if language == "en" else f"isco:{language}",
        release="08",
        language=language,
        levels=ISCO_LEVELS,
        nodes=_read_tables("isco/nodes.tsv"),
        terms=pl.concat(map(read_isco_terms, languages)),
    )


def _read_tables(pattern: str) -> pl.DataFrame:
    return pl.concat(
        pl.read_csv(path.read_bytes(), separator="\t", quote_char=None, infer_schema=False)
        for path in sorted(PACKAGE_DATA.glob(pattern))
    )
