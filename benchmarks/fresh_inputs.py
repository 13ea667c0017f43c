"""Inputs of any size for the sweep, from data sets that no setting was chosen on."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from metier import Coder, Taxonomy


def sample_values(values: pl.Series, row_count: int, seed: int) -> pl.Series:
    return values.sample(row_count, with_replacement=True, shuffle=True, seed=seed)


@dataclass
class FreshInputs:
    data: Path

    def read(self, name: str) -> pl.DataFrame:
        return pl.read_csv(self.data / "benchmarks" / name, infer_schema=False)

    def build_titles(self, row_count: int, language: str = "en") -> pl.DataFrame:
        """A title of job_title_similarity, then the first word of another, so that most rows are distinct."""
        titles = self.read("job_title_similarity/titles.csv.gz").filter(lang=language)["title"]
        extra = sample_values(titles.str.split(" ").list.first(), row_count, 2)
        return (sample_values(titles, row_count, 1) + " - " + extra).to_frame().with_row_index("id")

    def build_postings(self, row_count: int) -> pl.DataFrame:
        """muse_html's postings, each with a reference number that makes it distinct."""
        rows = self.read("muse_html/postings.csv.gz").select("title", "description")
        rows = rows.sample(row_count, with_replacement=True, shuffle=True, seed=0).with_row_index("id")
        return rows.with_columns(description=pl.format("{}<p>Ref. {}</p>", "description", "id"))

    def build_labelled_titles(self, row_count: int) -> pl.DataFrame:
        """Labelled by the built-in model from the title's first part, so good only for timing."""
        rows = self.build_titles(row_count)
        answers = Coder.load().code(rows.select(pl.col("title").str.split(" - ").list.first()))
        return rows.with_columns(code=answers["occupation_code"].fill_null("11-1021"))

    def build_labelled_postings(self, row_count: int) -> pl.DataFrame:
        """nyc_jobs' postings. Past its 1,691, each has nine tenths of a posting's words, shuffled."""
        rows = self.read("nyc_jobs/postings.csv.gz").select("title", "description", "code").drop_nulls()
        if row_count <= rows.height:
            return rows.sample(row_count, shuffle=True, seed=0)
        words = pl.col("description").str.split(" ").list.sample(fraction=0.9, shuffle=True)
        pl.set_random_seed(0)
        return rows.sample(row_count, with_replacement=True, seed=0).with_columns(words.list.join(" "))

    def build_coded_titles(self, row_count: int) -> pl.DataFrame:
        return self.build_titles(row_count).with_columns(
            code=sample_values(self._detailed_codes, row_count, 3)
        )

    def build_postings_with_skills(self, row_count: int) -> pl.DataFrame:
        """Each has eight of its occupation's keywords and two of any. A third have no code."""
        keywords = self._soc.terms.filter(kind="keyword").group_by("code", maintain_order=True).agg("text")
        pl.set_random_seed(0)
        rows = keywords.sample(row_count, with_replacement=True, shuffle=True)
        noise = [sample_values(keywords["text"].explode(), row_count, seed) for seed in (1, 2)]
        return rows.select(
            id=pl.int_range(row_count),
            group=pl.col("code").str.head(4),
            code=pl.when(pl.Series(np.arange(row_count) % 3 > 0)).then("code"),
            skills=pl.concat_list(pl.col("text").list.sample(8, with_replacement=True), *noise).list.join(
                "|"
            ),
        )

    def build_taxonomy(self, row_count: int) -> pl.DataFrame:
        return self.build_titles(row_count).select(
            code=pl.format("X{}", pl.col("id") + 10_000), title="title"
        )

    @cached_property
    def _soc(self) -> Taxonomy:
        return Taxonomy.load("soc")

    @cached_property
    def _detailed_codes(self) -> pl.Series:
        return self._soc.nodes.filter(level="detailed")["code"]
