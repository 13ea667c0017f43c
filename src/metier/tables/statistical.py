"""Stata and SPSS files, with their variable labels, value labels and user-defined missing values."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time
from pathlib import Path
from typing import Any

import polars as pl

from metier.errors import MetierError, import_extra
from metier.tables.columns import resolve_name_conflicts
from metier.tables.table import Source, Table
from metier.tables.values import ValueLabels, build_mixed_series, cast_to_text, format_cell

_MAX_STATA_INTEGER = 2_147_483_620
_MAX_SPSS_TEXT_BYTES = 32_767
_STATA_VERSION = 14  # File format 118. pyreadstat's default is 119, which only Stata/MP opens.


@dataclass(frozen=True, kw_only=True)
class ReadstatFormat:
    """A file format of pyreadstat, with its rules for variable names and labels."""

    name: str
    extension: str
    max_name_bytes: int
    max_label_bytes: int
    max_file_label_bytes: int
    illegal_characters: str
    illegal_names: str


STATA = ReadstatFormat(
    name="Stata",
    extension="dta",
    max_name_bytes=32,
    max_label_bytes=80,
    max_file_label_bytes=80,
    illegal_characters=r"\W+",
    illegal_names=r"\d.*|_(all|b|coef|cons|n|N|pi|pred|rc|skip)|byte|double|float|if|in|int|long|str(L|\d+)"
    r"|using|with",
)
SPSS = ReadstatFormat(
    name="SPSS",
    extension="sav",
    max_name_bytes=64,
    max_label_bytes=255,
    max_file_label_bytes=64,
    illegal_characters=r"[^\w.]+|\.$",
    illegal_names=r"(?i)[\d_.].*|all|and|by|eq|ge|gt|le|lt|ne|not|or|to|with",
)


def import_pyreadstat(file_format: ReadstatFormat) -> Any:
    """Import pyreadstat, or raise an error that names the extra to install."""
    return import_extra("pyreadstat", extra="stats", purpose=f"A {file_format.name} file")


def open_statistical(source: Source, file_format: ReadstatFormat) -> Table:
    """Read a Stata or SPSS file into memory."""
    pyreadstat = import_pyreadstat(file_format)
    read_file = getattr(pyreadstat, f"read_{file_format.extension}")
    errors = (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, TypeError, OverflowError)
    try:
        cells, metadata = read_file(
            str(source.path), output_format="dict", user_missing=True, encoding=source.options.encoding
        )
        frame = pl.DataFrame({name: _build_series(cells.pop(name), name, metadata) for name in list(cells)})
    except errors as error:
        other_cause = source.select_advice("needs `encoding`", "does not state its encoding")
        raise MetierError(f"{source.name} is damaged or cut short, or {other_cause}: {error}") from error
    return Table(
        source,
        frame.schema,
        lambda: iter([(frame, 1.0)]),
        readstat_metadata=(file_format, metadata),
        value_labels=ValueLabels({name: _get_value_labels(name, metadata) for name in frame.columns}),
    )


def _get_value_labels(name: str, metadata: Any) -> dict[str, str | None]:
    missing_ranges = metadata.missing_ranges.get(name, ())
    labels = {
        str(format_cell(value)): None
        if any(span["lo"] <= value <= span["hi"] for span in missing_ranges)
        else label
        for value, label in metadata.variable_value_labels.get(name, {}).items()
    }
    return labels | {f".{letter}": None for letter in metadata.missing_user_values.get(name, ())}


def _build_series(cells: list[Any], name: str, metadata: Any) -> pl.Series:
    if name in metadata.missing_user_values:  # Stata's .a to .z, among numbers or dates.
        texts = [f".{cell}" if isinstance(cell, str) else format_cell(cell) for cell in cells]
        return build_mixed_series(texts, [not isinstance(cell, int | float | None) for cell in cells])
    storage_type, column = metadata.readstat_variable_types[name], pl.Series(cells, strict=False)
    if column.dtype == pl.Null:
        return column.cast(pl.String if storage_type == "string" else pl.Float64)
    if column.dtype == pl.String:
        return column.replace("", None)  # Both formats store a missing string as an empty one.
    return column.cast(pl.Float32) if storage_type == "float" and column.dtype.is_float() else column


def write_statistical(
    batches: Iterable[pl.DataFrame], path: Path, file_format: ReadstatFormat, input_table: Table | None
) -> None:
    """Write a Stata or SPSS file, with the labels of `input_table` if that is one too."""
    pyreadstat = import_pyreadstat(file_format)
    frame = pl.concat(batches, how="vertical_relaxed")
    names = dict(zip(frame.columns, _sanitize_names(frame.columns, file_format), strict=True))
    arguments: dict[str, Any] = {"version": _STATA_VERSION} if file_format is STATA else {}
    if input_table and input_table.readstat_metadata:
        arguments |= _copy_metadata(frame, names, file_format, input_table)
    # A renamed column keeps its original name as its label.
    labels = {new: old for old, new in names.items() if new != old} | arguments.pop("column_labels", {})
    labels = {name: _truncate_bytes(label, file_format.max_label_bytes) for name, label in labels.items()}
    missing_values = arguments.get("missing_user_values", {})
    columns = {
        name: _parse_missing_values(column) if name in missing_values else _cast_column(column, file_format)
        for name, column in zip(names.values(), frame, strict=True)
    }
    try:
        write_file = getattr(pyreadstat, f"write_{file_format.extension}")
        write_file(pl.DataFrame(columns), str(path), column_labels=labels, **arguments)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise MetierError(f"Cannot write the {file_format.name} file: {error}") from error


def _truncate_bytes(text: str, max_bytes: int) -> str:
    return text.encode()[:max_bytes].decode(errors="ignore")


def _sanitize_names(columns: Sequence[str], file_format: ReadstatFormat) -> list[str]:
    """Return unique legal names. In a collision, an already legal name wins, and then the later one."""

    def sanitize_name(column: str) -> str:
        name = re.sub(file_format.illegal_characters, "_", column.strip()) or "v"
        name = f"v_{name}" if re.fullmatch(file_format.illegal_names, name) else name
        return _truncate_bytes(name, file_format.max_name_bytes)

    fold_case = str if file_format is STATA else str.casefold
    names, used_names = {}, set()
    for column in sorted(columns, key=lambda column: sanitize_name(column) == column)[::-1]:
        name, suffix = sanitize_name(column), 1
        while fold_case(name) in used_names:
            suffix += 1
            name = f"{_truncate_bytes(sanitize_name(column), file_format.max_name_bytes - 6)}_{suffix}"
        used_names.add(fold_case(name))
        names[column] = name
    return [names[column] for column in columns]


def _copy_metadata(
    frame: pl.DataFrame, names: dict[str, str], file_format: ReadstatFormat, input_table: Table
) -> dict[str, Any]:
    """Return pyreadstat's writer arguments for the variables of `input_table` that `frame` still has."""
    input_format, metadata = input_table.readstat_metadata
    schema = input_table.schema
    renames = resolve_name_conflicts(input_table.columns, frame.columns[len(schema) :])
    current_names = {old: renames.get(old, old) for old in schema}
    output_names = {
        old: names[new] for old, new in current_names.items() if frame.schema.get(new) == schema[old]
    }

    def rename_keys(by_variable: dict[str, Any]) -> dict[str, Any]:
        return {
            output_names[old]: value for old, value in by_variable.items() if old in output_names and value
        }

    value_labels = metadata.variable_value_labels
    if input_format is not file_format:  # Stata labels only integers, and SPSS has no .a to .z.
        value_labels = {
            old: {int(value): label for value, label in labels.items() if value == int(value)}
            for old, labels in value_labels.items()
            if old in output_names and schema[old].is_numeric() and str not in set(map(type, labels))
        }
    arguments = {
        "file_label": _truncate_bytes(metadata.file_label or "", file_format.max_file_label_bytes),
        "column_labels": rename_keys(metadata.column_names_to_labels),
        "variable_value_labels": rename_keys(value_labels),
    }
    if input_format is not file_format:
        return arguments
    formats = {old: metadata.original_variable_types[old] for old in output_names if schema[old] != pl.String}
    arguments["variable_format"] = rename_keys(formats)
    if file_format is STATA:
        return arguments | {"missing_user_values": rename_keys(metadata.missing_user_values)}
    measures = {old: measure for old, measure in metadata.variable_measure.items() if measure != "unknown"}
    missing_ranges = {
        old: [span["lo"] if span["lo"] == span["hi"] else span for span in spans]
        for old, spans in metadata.missing_ranges.items()
    }
    return arguments | {
        "missing_ranges": rename_keys(missing_ranges),
        "variable_measure": rename_keys(measures),
    }


def _parse_missing_values(column: pl.Series) -> pl.Series:
    """Convert a `MIXED` column back to numbers or dates, with a letter for each of Stata's .a to .z."""

    def parse_cell(text: str | None) -> object:
        if text is None or text.startswith("."):
            return text and text[1:]
        if re.match(r"\d{4}-", text):
            return (datetime if ":" in text else date).fromisoformat(text)
        return time.fromisoformat(text) if ":" in text else float(text)

    return pl.Series([parse_cell(text) for text in cast_to_text(column)], dtype=pl.Object)


def _cast_column(column: pl.Series, file_format: ReadstatFormat) -> pl.Series:
    """Cast `column` to a dtype that the format stores without loss."""
    dtype = column.dtype
    if dtype.is_integer():
        magnitudes = column.cast(pl.Float64).abs()
        if not (magnitudes >= 2**53).any():
            return column if (magnitudes > _MAX_STATA_INTEGER).any() else column.cast(pl.Int32)
    if dtype.is_float() and not (file_format is STATA and column.is_infinite().any()):
        return column
    if dtype in (pl.Boolean, pl.Date, pl.Time, pl.Datetime) and not getattr(dtype, "time_zone", None):
        return column
    texts = cast_to_text(column).fill_null("")  # pyreadstat fails on a null in one of Stata's long strings.
    if file_format is SPSS and (texts.str.len_bytes() > _MAX_SPSS_TEXT_BYTES).any():
        raise MetierError(
            f'An SPSS cell holds {_MAX_SPSS_TEXT_BYTES:,} bytes, and "{column.name}" has more. '
            "Write a .csv or .parquet file instead."
        )
    return texts
