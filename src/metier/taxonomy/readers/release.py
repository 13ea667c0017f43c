"""The files of a publisher's release, read in place from a directory or a zip."""

import gzip
import re
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, cast

import polars as pl

from metier.errors import MetierError, format_items
from metier.tables import read_table, strip_cells
from metier.tables.columns import deduplicate_names, normalize_name
from metier.tables.excel import open_excel_reader

_TABLE_SUFFIXES = (".txt", ".tsv", ".csv", ".xlsx", ".xls")
_MAX_TABLE_MEGABYTES = 256
_MAX_PREAMBLE_ROWS = 30


class LayoutError(MetierError):
    """A file has the name of a publisher's file, but not its columns or sheets."""

    def __init__(self, file: ReleaseFile, problem: str) -> None:
        super().__init__(f"{file.name} {problem}. Use the publisher's file unchanged.")
        self.file = file


@dataclass(frozen=True)
class ReleaseFile:
    """The file at `path`, or the member `zip_member` of the zip at `path`. It may be gzipped."""

    path: Path
    zip_member: str | None = None

    @property
    def name(self) -> str:
        return Path(self.zip_member or self.path).name

    @property
    def directory(self) -> Path:
        return (self.path / (self.zip_member or "")).parent

    @property
    def suffix(self) -> str:
        return Path(self.name.lower().removesuffix(".gz")).suffix

    @property
    def key(self) -> str:
        """The lower-case words of the name: "job titles" for `Job Titles.txt` and `job_titles (1).csv`."""
        stem = Path(self.name.lower().removesuffix(".gz")).stem
        return " ".join(re.findall(r"[^\W_]+", re.sub(r"%20|\(\d+\)$", " ", stem)))

    @property
    def is_workbook(self) -> bool:
        return self.suffix in (".xlsx", ".xls")

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Yield a stream of the decompressed bytes, and raise `MetierError` if they are damaged."""
        try:
            with ExitStack() as stack:
                stream: IO[bytes] = stack.enter_context(self.path.open("rb"))
                if self.zip_member:
                    archive = stack.enter_context(zipfile.ZipFile(stream))
                    stream = stack.enter_context(archive.open(self.zip_member))
                if self.name.lower().endswith(".gz"):
                    stream = cast(IO[bytes], stack.enter_context(gzip.GzipFile(fileobj=stream)))
                yield stream
        except (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, UnicodeDecodeError) as error:
            raise MetierError(f"{self.name} is damaged or incomplete. Download it again.") from error
        except RuntimeError as error:  # A password, or a compression method that Python lacks.
            raise MetierError(f"Cannot read {self.name} in {self.path.name}. Unpack it first.") from error

    def read_bytes(self) -> bytes:
        """Return the decompressed bytes, or raise `MetierError` if they exceed the size limit."""
        max_size = _MAX_TABLE_MEGABYTES * 2**20
        with self.open() as stream:
            content = stream.read(max_size + 1)
        if len(content) > max_size:
            raise MetierError(
                f"{self.name} is over {_MAX_TABLE_MEGABYTES} MB, the limit for one table of a release."
            )
        return content

    def iter_sheets(self) -> Iterator[tuple[str, pl.DataFrame]]:
        """Yield the name of each sheet of a workbook, and its cells as text with no header."""
        with open_excel_reader(self.read_bytes(), self.name) as workbook:
            for name in workbook.sheet_names:
                cells = workbook.load_sheet(name, header_row=None, dtypes="string").to_polars()
                yield name, strip_cells(cells)

    def read_table(self, *columns: str) -> pl.DataFrame:
        """Return, as text, the non-empty rows under the first header that has all `columns`.

        Headers match in any case or spacing, and are renamed to `columns`. Other columns are kept.

        Raises:
            LayoutError: No header has all `columns`.
        """
        expected_names = {normalize_name(column): column for column in columns}
        missing_columns: Sequence[str] = columns
        for table in self._iter_tables(set(expected_names)):
            actual_names = {normalize_name(column): column for column in table.columns}
            missing_columns = [column for key, column in expected_names.items() if key not in actual_names]
            if not missing_columns:
                table = table.rename({actual_names[key]: column for key, column in expected_names.items()})
                return table.filter(pl.any_horizontal(pl.all().is_not_null()))
        raise LayoutError(self, f"lacks the columns: {format_items(missing_columns)}")

    def _iter_tables(self, header_keys: set[str]) -> Iterator[pl.DataFrame]:
        """Yield the file's table or, for a workbook, one for each row that has one of `header_keys`."""
        if self.is_workbook:
            for _, cells in self.iter_sheets():
                for row_index, row in enumerate(cells.head(_MAX_PREAMBLE_ROWS).rows()):
                    headings = [cell or "" for cell in row]
                    if header_keys & set(map(normalize_name, headings)):
                        names = dict(zip(cells.columns, deduplicate_names(headings), strict=True))
                        yield cells.slice(row_index + 1).rename(names)
        elif self.suffix == ".txt":  # O*NET's text files have no quoting, and contain literal quotes.
            table = pl.read_csv(
                self.read_bytes(), separator="\t", quote_char=None, infer_schema=False, null_values="n/a"
            )
            yield strip_cells(table)
        else:
            with TemporaryDirectory(ignore_cleanup_errors=True) as directory:
                copy_path = Path(directory, "member.csv")
                copy_path.write_bytes(self.read_bytes())
                table = read_table(copy_path, expected_names=header_keys, name=self.name)
            yield strip_cells(table)


def list_release_files(path: Path) -> list[ReleaseFile]:
    """Return the files in a zip, those in a directory and its subdirectories, or a file and its siblings."""
    if path.is_dir():
        paths = [*sorted(path.glob("*")), *sorted(path.glob("*/*"))]
        files = [ReleaseFile(file_path) for file_path in paths if file_path.is_file()]
    elif path.suffix.lower() == ".zip":
        with ReleaseFile(path).open() as stream, zipfile.ZipFile(stream) as archive:
            files = [ReleaseFile(path, name) for name in sorted(archive.namelist())]
    else:
        paths = list(dict.fromkeys([path, *sorted(path.parent.glob("*"))]))
        files = [ReleaseFile(file_path) for file_path in paths if file_path.is_file()]
    return [file for file in files if not file.name.startswith((".", "~$"))]


@dataclass(frozen=True)
class Release:
    """The input of a reader.

    Attributes:
        path: The directory, zip or file that the user named.
        files: The files of the release.
        language: The requested language, if any.
        relations: The requested kinds of relation, or None for all.
        renamed_file: The main file, if the user named its publisher and its name matches no pattern.
    """

    path: Path
    files: Sequence[ReleaseFile]
    language: str | None = None
    relations: Collection[str] | None = None
    renamed_file: ReleaseFile | None = None

    @property
    def named_file(self) -> ReleaseFile | None:
        """The file at `path`, or None if `path` is a directory or zip."""
        file = ReleaseFile(self.path)
        return file if file in self.files else None

    def find_files(self, pattern: str, suffixes: Sequence[str] = _TABLE_SUFFIXES) -> list[ReleaseFile]:
        """Return the files with one of `suffixes` whose key matches the regular expression `pattern`."""
        return [file for file in self.files if file.suffix in suffixes and re.fullmatch(pattern, file.key)]

    def find_file(self, pattern: str, suffixes: Sequence[str] = _TABLE_SUFFIXES) -> ReleaseFile | None:
        """Return one of `find_files`, preferring the named file. Raise `MetierError` if their keys differ."""
        files = self.find_files(pattern, suffixes)
        if self.named_file in files:
            return self.named_file
        if len({file.key for file in files}) > 1:
            names = format_items(file.name for file in files)
            raise MetierError(
                f"These files belong to different editions: {names}. Keep one in the directory."
            )
        return files[0] if files else None

    def require_file(self, pattern: str, description: str) -> ReleaseFile:
        """Return the main file, whose key matches `pattern`, or raise `MetierError` with `description`."""
        if file := self.renamed_file or self.find_file(pattern):
            return file
        raise MetierError(f"A file is missing from {self.files[0].directory}: {description}.")

    def includes_relations(self, *relations: str) -> bool:
        """Return whether any of `relations` is requested."""
        return self.relations is None or any(relation in self.relations for relation in relations)

    def parse_version(self, pattern: str) -> str:
        """Return the groups of `pattern` in the name of the directory or zip, joined by dots, or ""."""
        file = self.files[0]
        names = f"{file.directory.resolve().name} {file.path.name if file.zip_member else ''}"
        match = re.search(pattern, names.replace("%20", " "), re.IGNORECASE)
        return ".".join(match.groups()) if match else ""

    def select_language(self, files_by_language: Mapping[str, Sequence[ReleaseFile]]) -> str:
        """Return the requested language, or else that of the named file, the only one, or English.

        Raises:
            MetierError: That language has no files, but another has.
        """
        available = sorted(language for language, files in files_by_language.items() if files)
        if not available:
            return next(iter(files_by_language))
        default_language = available[0] if len(available) == 1 else "en"
        named_languages = (name for name in available if self.named_file in files_by_language[name])
        language = self.language or next(named_languages, default_language)
        if language not in available:
            raise MetierError(
                f'{self.path} does not have the language "{language}". It has: {", ".join(available)}. '
                f'To choose, put ":{available[0]}" after the name or path.'
            )
        return language
