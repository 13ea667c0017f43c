"""JSON Lines and JSON documents. Values keep their types, even where these differ within a column."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import IO, Any, NamedTuple

import polars as pl

from metier.errors import MetierError
from metier.tables.columns import normalize_name
from metier.tables.table import MAX_ROW_BYTES, Chunks, Source, Table, iter_utf8_blocks
from metier.tables.values import MIXED, build_mixed_series, cast_to_text

_MAX_KEYS = 5000
_MAX_PATTERN_KEYS = 200
# An array, a file of one line, or an object whose first line ends before the object does.
_DOCUMENT = re.compile(rb"\s*+(?:\[|[^\n]*+\s*\Z|\{[^\n]*?(?<=[{\[,])[ \t\r]*\n)")
_WHITESPACE = re.compile(r"\s*")
_DTYPES: dict[frozenset[str], Any] = {
    frozenset(): pl.String,
    frozenset({"str"}): pl.String,
    frozenset({"bool"}): pl.Boolean,
    frozenset({"int"}): pl.Int64,
    frozenset({"int", "long"}): pl.Int64,
    frozenset({"float"}): pl.Float64,
    frozenset({"int", "float"}): pl.Float64,
    frozenset({"list"}): pl.List(pl.String),
}
# The values that Polars reads exactly: no lone surrogate, and no number beyond Int64 or Float64.
_SPACE = r"[ \t\r]*"
_CODE_UNIT = r"u(?:[0-9a-cA-CefEF]H{3}|[dD][0-7]HH|[dD][89abAB]HH\\u[dD][c-fC-F]HH)".replace(
    "H", "[[:xdigit:]]"
)
_STRING = rf'"(?:[^"\\\x00-\x1f]|\\(?:["\\/bfnrt]|{_CODE_UNIT}))*"'
_VALUE_PATTERNS = {
    "str": _STRING,
    "bool": "true|false",
    "int": "0|-?[1-9][0-9]{0,14}",
    "long": "-?[1-9][0-9]{15,17}|-?[1-8][0-9]{18}",
    "float": r"-?(?:0|[1-9][0-9]{0,14})\.[0-9]{1,20}(?:[eE][-+]?[0-9]{1,2})?",
    "list": rf"\[{_SPACE}(?:{_STRING}{_SPACE}(?:,{_SPACE}{_STRING}{_SPACE})*)?\]",
}


class _Block(NamedTuple):
    """Complete lines, or an entire document."""

    text: bytes
    first_line: int
    fraction: float
    is_document: bool = False


def open_json_lines(source: Source) -> Table:
    """Open a JSON file, reading it once for its schema, since any line can add a key or a type.

    Polars would drop such a key or coerce such a value, so it only parses blocks that add neither.
    """
    types_by_key: dict[str, set[str]] = {}
    conforming_blocks, pattern = set(), None
    for block in _read_blocks(source):
        if pattern and _match_all_lines(block.text, pattern):
            conforming_blocks.add(block.first_line)
            continue
        records = _parse_records(block, source)
        keys = dict.fromkeys(chain.from_iterable(records))
        if len(types_by_key | keys) > _MAX_KEYS:
            raise MetierError(f"{source.name} has more than {_MAX_KEYS:,} different keys, the limit.")
        for key in keys:
            types_by_key.setdefault(key, set()).update(_infer_types([record.get(key) for record in records]))
        pattern = _build_line_pattern(types_by_key)
    if not types_by_key:
        raise MetierError(f"{source.name} is empty.")
    if re.search("[\ud800-\udfff]", "".join(types_by_key)):
        raise MetierError(f"{source.name} has a key with a lone surrogate, which is not valid Unicode.")
    schema = pl.Schema({key: _DTYPES.get(frozenset(types), MIXED) for key, types in types_by_key.items()})

    def iter_chunks() -> Chunks:
        for block in _read_blocks(source):
            if block.first_line in conforming_blocks and MIXED not in schema.values():
                yield pl.read_ndjson(block.text, schema=schema), block.fraction
            else:
                records = _parse_records(block, source)
                cells = {
                    key: _build_series([record.get(key) for record in records], schema[key]) for key in schema
                }
                yield pl.DataFrame(cells), block.fraction

    return Table(source, schema, iter_chunks)


def _read_blocks(source: Source) -> Iterator[_Block]:
    remainder, line = b"", 1
    blocks = iter_utf8_blocks(source)
    for index, (block, fraction) in enumerate(blocks):
        if (
            index == 0
            and _DOCUMENT.match(block)
            and (fraction >= 1 or not re.match(rb"\s*\{[^\n]*\s*\Z", block))
        ):
            yield _Block(block + b"".join(later for later, _ in blocks), 1, 1.0, is_document=True)
            return
        text = remainder + block
        end = text.rfind(b"\n") + 1 if block else len(text)
        text, remainder = text[:end], text[end:]
        if len(remainder) > MAX_ROW_BYTES:
            raise MetierError(f"{source.name} has a line of more than 64 MB, the limit.")
        if text:
            yield _Block(text, line, fraction)
            line += text.count(b"\n")


def _parse_records(block: _Block, source: Source) -> list[dict[str, Any]]:
    if block.is_document:
        return _parse_document(block.text.decode(), source)
    lines = block.text.split(b"\n")
    filled_lines = [line for line in lines if line.strip()]
    try:
        records = json.loads((b"[" + b",".join(filled_lines) + b"]").decode())
    except ValueError, RecursionError:
        records = [None]
    if len(records) != len(filled_lines) or set(map(type, records)) - {dict}:
        index = next((index for index, line in enumerate(lines) if line.strip() and not _is_object(line)), 0)
        raise MetierError(
            f"{source.name}, line {block.first_line + index:,}: this is not a whole JSON object. "
            'JSON Lines has one on each line, such as {"title": "Nurse"}. Is the file cut short?'
        )
    return records


def _parse_document(text: str, source: Source) -> list[dict[str, Any]]:
    """Parse consecutive objects or arrays of objects, or a wrapper such as `{"data": [{...}]}`."""
    records, decoder, position = [], json.JSONDecoder(), 0
    try:
        while (match := _WHITESPACE.match(text, position)) and match.end() < len(text):
            value, position = decoder.raw_decode(text, match.end())
            records += value if isinstance(value, list) else [value]
    except (ValueError, RecursionError) as error:
        raise MetierError(f"{source.name} is not valid JSON, or is cut short: {error}.") from error
    if set(map(type, records)) - {dict}:
        raise MetierError(f'{source.name} must be a list of objects, such as [{{"title": "Nurse"}}].')
    if len(records) == 1 and source.expected_keys:
        members = records[0].items()
        arrays = [key for key, value in members if type(value) is list and set(map(type, value)) == {dict}]
        is_record = any(
            normalize_name(key) in source.expected_keys for key, _ in members if key not in arrays
        )
        if len(arrays) == 1 and not is_record:
            source.add_note(f'Read the list "{arrays[0]}" of {source.name}.')
            return list(records[0][arrays[0]])
    return records


def _is_object(line: bytes) -> bool:
    try:
        return isinstance(json.loads(line.decode()), dict)
    except ValueError, RecursionError:
        return False


def _infer_types(values: list[Any]) -> set[str]:
    """Return the names of the values' types, with "long" for integers that a Float64 cannot hold."""
    types = {value_type.__name__ for value_type in set(map(type, values))} - {"NoneType"}
    if "int" in types and (largest := max(abs(value) for value in values if type(value) is int)) > 2**53:
        types.add("long" if largest < 2**63 else "other")
    if "list" in types and any(type(value) is list and set(map(type, value)) - {str} for value in values):
        types.add("other")
    return types


def _build_line_pattern(types_by_key: Mapping[str, set[str]]) -> str | None:
    """Return a regex for objects with any of these keys in order, and a comma for the closing brace."""
    if len(types_by_key) > _MAX_PATTERN_KEYS:
        return None
    members = []
    for key, types in types_by_key.items():
        spellings = {json.dumps(key), json.dumps(key, ensure_ascii=False)}
        names = "|".join(pl.escape_regex(spelling) for spelling in spellings if spelling.isprintable())
        values = "|".join(["null", *(_VALUE_PATTERNS[name] for name in types & set(_VALUE_PATTERNS))])
        members.append(f"(?:(?:{names}){_SPACE}:{_SPACE}(?:{values}){_SPACE},{_SPACE})?")
    return rf"^{_SPACE}\{{{_SPACE}{''.join(members)}$"


def _match_all_lines(text: bytes, pattern: str) -> bool:
    lines = pl.Series([text.removesuffix(b"\n")]).cast(pl.String).str.split("\n").explode()
    lines = lines.str.strip_chars_end(" \t\r")
    return lines.str.ends_with("}").all() and (lines.str.strip_suffix("}") + ",").str.contains(pattern).all()


def _build_series(values: list[Any], dtype: Any) -> pl.Series:
    try:
        if dtype != MIXED:
            return pl.Series(values, dtype=dtype, strict=dtype != pl.Float64)
        texts = [
            value if value is None or type(value) is str else json.dumps(value, ensure_ascii=False)
            for value in values
        ]
        return build_mixed_series(texts, [type(value) is str for value in values])
    except UnicodeEncodeError:
        # Truncating text can leave a lone surrogate, which UTF-8 cannot encode. It becomes U+FFFD.
        utf16 = json.dumps(values, ensure_ascii=False).encode("utf-16", "surrogatepass")
        return _build_series(json.loads(utf16.decode("utf-16", "replace")), dtype)


def write_json_lines(batches: Iterable[pl.DataFrame], file: IO[bytes]) -> None:
    """Write one JSON object per row. A `MIXED` cell keeps its original type."""
    for batch in batches:
        batch = batch.with_columns(
            cast_to_text(column) for column in batch if column.dtype in (pl.Binary, pl.Object)
        )
        if MIXED not in batch.dtypes:
            file.write(batch.write_ndjson().encode())
            continue
        members = pl.DataFrame({column.name: _serialize_members(column) for column in batch})
        lines = members.select(pl.concat_str(pl.all(), separator=",")).to_series()
        file.write(("{" + lines + "}\n").str.join().item().encode())


def _serialize_members(column: pl.Series) -> pl.Series:
    """Return each cell as `"key":value`."""
    values = cast_to_text(column) if column.dtype == MIXED else column
    encoded = values.to_frame().to_struct().struct.json_encode().str.slice(1).str.strip_suffix("}")
    if column.dtype != MIXED:
        return encoded
    verbatim = json.dumps(column.name, ensure_ascii=False) + ":" + values.fill_null("null")
    return encoded.zip_with(column.struct.field("is_text").fill_null(False), verbatim)
