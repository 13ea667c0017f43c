"""The source of the rows' codes: a column of the table, or a coder."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from metier.coding.coder import Coder
from metier.coding.inputs import JobColumns
from metier.coding.predictions import CodingOptions
from metier.errors import MetierError, format_items
from metier.evaluation.api import load_coder
from metier.tables import Table, add_columns, find_column
from metier.tabulation.config import TabulationConfig
from metier.taxonomy.code_resolver import CodeResolver
from metier.taxonomy.registry import BUILTIN_NAMES
from metier.taxonomy.taxonomy import Taxonomy

CODE_COLUMN = "occupation_code"
NO_NODE = -1
_STATUS_COLUMN = "occupation_status"
_MODEL_COLUMN = "occupation_model"
_MISSING_CODES = ("", "na", "n/a", "#n/a", "nan", "null", "none")
_MAX_VALUE_LENGTH_SHOWN = 40
_SAMPLE_ROW_COUNT = 1000


@dataclass(frozen=True)
class CodeSource:
    """The taxonomy, and the column that has its codes after `add_codes`.

    Attributes:
        coder: Codes the text in `job_columns`. Both are None if the table is already coded.
    """

    taxonomy: Taxonomy
    column: str = CODE_COLUMN
    coder: Coder | None = None
    job_columns: JobColumns | None = None
    level_index: int = 0

    @classmethod
    def find(cls, table: Table, config: TabulationConfig) -> CodeSource:
        """Use the table's codes, unless it has none or `config` asks for other ones."""
        sample = next(table.iter_batches()).head(_SAMPLE_ROW_COUNT)
        column = find_column(
            table.columns,
            config.code,
            names=[CODE_COLUMN],
            option="`code`",
            source=table.name,
            required=False,
        )
        coder = None
        if config.model is not None and not config.requests_coding:
            coder = load_coder(config.model, config.taxonomy)
        if column and not config.requests_coding:
            model_names = cls.list_model_names(sample, table) if column == CODE_COLUMN else []
            if coder:
                taxonomy = coder.taxonomy
                is_match = not model_names or coder.model.name in model_names
            else:
                source = config.taxonomy or _infer_taxonomy_name(model_names, table.name)
                taxonomy = Taxonomy.load(source, relations=())
                is_match = not config.taxonomy or all(_is_model_of(name, taxonomy) for name in model_names)
            if is_match or config.code:
                return cls(taxonomy, column)
        if isinstance(config.model, Coder):
            coder = load_coder(config.model, config.taxonomy)
        else:
            coder = coder or Coder.load(
                config.model, taxonomy=config.taxonomy, encoder=config.encoder, overrides=config.overrides
            )
        columns = JobColumns.find(sample, config.title, config.description, config.context, source=table.name)
        # Coding at the default level and rolling up gives the same table as tabulating a coded file.
        level_index = max(map(coder.taxonomy.get_level_index, (config.level, None)))
        return cls(coder.taxonomy, CODE_COLUMN, coder, columns, level_index)

    @cached_property
    def _resolver(self) -> CodeResolver:
        return CodeResolver.from_taxonomy(self.taxonomy)

    @staticmethod
    def list_model_names(rows: pl.DataFrame, table: Table) -> list[str]:
        """Return the distinct names of the models that coded `rows` of `table`."""
        if _MODEL_COLUMN not in rows.columns:
            return []
        cells = rows[_MODEL_COLUMN]
        # A comparison is cheaper than hashing, and nearly every batch has one model.
        is_constant = not cells.is_empty() and cells.eq_missing(cells.head(1)).all()
        cells = cells.head(1) if is_constant else cells.unique()
        names = table.value_labels.decode_labels(cells).drop_nulls().str.strip_chars()
        return sorted(set(names) - {"", "NA", _MODEL_COLUMN})

    def add_codes(self, rows: pl.DataFrame, table: Table) -> pl.DataFrame:
        """Return `rows` of `table` with the coder's output columns, or unchanged if there is no coder."""
        if self.coder is None or self.job_columns is None:
            return rows
        jobs = self.job_columns.extract_jobs(rows, table.value_labels)
        return add_columns(rows, self.coder.predict_columns(jobs, CodingOptions(self.level_index)))

    def count_statuses(self, rows: pl.DataFrame, table: Table) -> dict[str, int]:
        """Return the number of coded `rows` with each status, if they have a status column."""
        if self.column != CODE_COLUMN or _STATUS_COLUMN not in rows.columns:
            return {}
        cells, counts = rows[_STATUS_COLUMN].value_counts(name="row_count")
        statuses = table.value_labels.decode_labels(cells).str.strip_chars().str.to_lowercase()
        totals = pl.DataFrame([statuses, counts]).drop_nulls().group_by(_STATUS_COLUMN).sum()
        return dict(totals.iter_rows())

    def check_models(self, model_names: set[str], source: str) -> None:
        """Raise `MetierError` if `model_names` are of several taxonomies, whose codes may coincide."""
        names = sorted({_get_taxonomy_name(name).partition(":")[0] for name in model_names})
        if len(names) > 1:
            raise MetierError(
                f"{source} has codes of several taxonomies: {format_items(names)}. "
                "Tabulate them separately, or code all rows again by setting `title`."
            )

    def resolve_nodes(
        self, texts: pl.Series, row_numbers: pl.Series, *, source: str, numeric: bool, advice: str
    ) -> pl.Series:
        """Return the node index of each code, or `NO_NODE` for a missing one.

        Args:
            texts: The codes. Those that a spreadsheet has converted to numbers or dates are repaired.
            row_numbers: Each code's row, for messages.
            source: The table's name in messages.
            numeric: Whether the column was stored as numbers.
            advice: The sentence that ends an error message.

        Raises:
            MetierError: A code is unknown or ambiguous.
        """
        texts = texts.fill_null("").str.strip_chars()
        values = [
            text for text in texts.unique() if text in self.taxonomy or text.lower() not in _MISSING_CODES
        ]
        resolutions = self._resolver.resolve_column(values, numeric=numeric)
        nodes = {text: self.taxonomy.node_indices[code] for text, (code, _) in resolutions.items() if code}
        if invalid_texts := [text for text in values if text not in nodes]:
            invalid_cells = pl.DataFrame({"row": row_numbers, "text": texts}).filter(
                texts.is_in(invalid_texts)
            )
            row_number, text = invalid_cells.sort("row").row(0)
            raise MetierError(
                f'{source}, row {row_number:,}: "{text[:_MAX_VALUE_LENGTH_SHOWN]}" in the column '
                f'"{texts.name}" {resolutions[text].cause}. The taxonomy is {self.taxonomy.name} '
                f"{self.taxonomy.release}. {advice}"
            )
        return texts.replace_strict(nodes, default=NO_NODE, return_dtype=pl.Int32)


def _get_taxonomy_name(model_name: str) -> str:
    """Return the first part of a model's name, which is "TAXONOMY RELEASE SCORER"."""
    return model_name.rsplit(" ", 2)[0]


def _is_model_of(model_name: str, taxonomy: Taxonomy) -> bool:
    base_names = {name.partition(":")[0] for name in (_get_taxonomy_name(model_name), taxonomy.name)}
    return len(base_names) == 1 or model_name.startswith(f"{taxonomy.name} ")


def _infer_taxonomy_name(model_names: list[str], source: str) -> str:
    if not model_names:
        return "soc"
    name = _get_taxonomy_name(model_names[0])
    # A name from a file's cell is never used as a path.
    if name.partition(":")[0] in BUILTIN_NAMES or name in Taxonomy.installed():
        return name
    raise MetierError(
        f'{source} was coded to the taxonomy "{name[:_MAX_VALUE_LENGTH_SHOWN]}", which is not installed. '
        "Give its file with `taxonomy`, or the model with `model`."
    )
