"""The publishers that Metier knows by name, and the download of their releases."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from metier.errors import MetierError
from metier.process_state import share_between_threads
from metier.progress import Progress

_RETRY_COUNT = 2
_CHUNK_BYTES = 2**16
_HEADERS = {"User-Agent": "Metier (occupation coding library)"}
_TRANSIENT_STATUSES = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


class Download(NamedTuple):
    """One file of a release, with its checksum if the publisher never changes the file."""

    url: str
    sha256: str | None = None
    is_optional: bool = False
    """Whether the release is installed without this file if its server refuses it."""


class Publisher(NamedTuple):
    """The source of a taxonomy.

    Attributes:
        title: The taxonomy's full name.
        page_url: The page for a manual download.
        file_description: The files to get from that page.
        downloads: The files of each language, default language first.
    """

    title: str
    page_url: str
    file_description: str
    downloads: dict[str, tuple[Download, ...]]

    @property
    def default_language(self) -> str:
        return next(iter(self.downloads))


_ESCO_LANGUAGES = "en ar bg cs da de el es et fi fr ga hr hu is it lt lv mt nl no pl pt ro sk sl sv uk"
_ESCO_URL = (
    "https://ec.europa.eu/esco/download/"
    "ESCO%20dataset%20-%20v1.2.1%20-%20classification%20-%20{}%20-%20csv.zip"
)
_ESCO_SHA256 = {"en": "f9761b0b52be1828b38a3e5e0ae59a93a7b0ce358bc800f52f57a8b002adeb3e"}
_ILO_URL = "https://www.ilo.org/ilostat-files/ISCO/newdocs-08-2021/ISCO-08/"
_BLS_URL = "https://www.bls.gov/soc/2018/"
_CENSUS_URL = "https://www2.census.gov/programs-surveys/demo/guidance/industry-occupation/"
_ONS_PATH = "/methodology/classificationsandstandards/standardoccupationalclassificationsoc/soc2020"
_ONS_URL = f"https://www.ons.gov.uk/file?uri={_ONS_PATH}/"
_NOC_URL = "https://www.statcan.gc.ca/en/subjects/standard/noc/2021/indexV1/noc-2021-v1.0-"
_CNP_URL = "https://www.statcan.gc.ca/fr/sujets/norme/cnp/2021/indexV1/cnp-2021-v1.0-"

# Only the numbered archives have a checksum. The other publishers correct their files in place.
PUBLISHERS = {
    "onet": Publisher(
        "O*NET (United States)",
        "https://www.onetcenter.org/database.html",
        "the whole database as text, Excel or CSV",
        {
            "en": (
                Download(
                    "https://www.onetcenter.org/dl_files/database/db_31_0_text.zip",
                    "6883548adf5fde64cf6f801b35d15519c9225f2732c3cab0e281c652d16b23a9",
                ),
            )
        },
    ),
    "esco": Publisher(
        "ESCO (European Union)",
        "https://esco.ec.europa.eu/en/use-esco/download",
        "the classification as CSV in your language (the page asks for an email address)",
        {
            language: (Download(_ESCO_URL.format(language), _ESCO_SHA256.get(language)),)
            for language in _ESCO_LANGUAGES.split()
        },
    ),
    "isco": Publisher(
        "ISCO-08 (ILO)",
        "https://ilostat.ilo.org/methods/concepts-and-definitions/classification-occupation/",
        'the workbooks "Structure and definitions" and "Index"',
        {
            "en": (
                Download(_ILO_URL + "ISCO-08%20EN%20Structure%20and%20definitions.xlsx"),
                Download(_ILO_URL + "ISCO-08%20-88%20EN%20Index.xlsx"),
            )
        },
    ),
    "soc2018": Publisher(
        "SOC 2018 (US Bureau of Labor Statistics)",
        _BLS_URL + "home.htm",
        "the workbooks of definitions and of direct match titles",
        {
            "en": (
                Download(_CENSUS_URL + "soc_2018_definitions.xlsx"),
                Download(_BLS_URL + "soc_2018_direct_match_title_file.xlsx", is_optional=True),
            )
        },
    ),
    "uksoc": Publisher(
        "SOC 2020 (United Kingdom)",
        "https://www.ons.gov.uk" + _ONS_PATH,
        "the workbooks of volume 1 and volume 2",
        {
            "en": (
                Download(
                    _ONS_URL + "soc2020volume1structureanddescriptionsofunitgroups/"
                    "soc2020volume1structureanddescriptionofunitgroupsexcel20260827.xlsx"
                ),
                Download(
                    _ONS_URL + "soc2020volume2codingrulesandconventions/"
                    "soc2020volume2thecodingindexexcel20260827v4.xlsx"
                ),
            )
        },
    ),
    "noc": Publisher(
        "NOC 2021 (Canada)",
        "https://open.canada.ca/data/en/dataset/1feee3b5-8068-4dbb-b361-180875837593",
        "the CSV files of the classification structure and of the elements",
        {
            "en": (Download(_NOC_URL + "classification-structure.csv"), Download(_NOC_URL + "elements.csv")),
            "fr": (Download(_CNP_URL + "structure-classification.csv"), Download(_CNP_URL + "elements.csv")),
        },
    ),
    "cp2021": Publisher(
        "CP2021 (Italy)",
        "https://www.istat.it/en/classification/classification-of-occupations/",
        "the CP2021 workbook",
        {"it": ()},
    ),
}


def download_files(files: Iterable[Download], directory: Path, progress: Progress) -> None:
    """Download `files` to `directory` under the publisher's file names, by which the readers find them.

    Raises:
        MetierError: Every attempt at a file failed, or its checksum differs.
    """
    import pooch

    files_by_name = {unquote(file.url.rpartition("/")[2]): file for file in files}
    store = pooch.Pooch(
        directory,
        base_url="",
        registry={name: file.sha256 for name, file in files_by_name.items()},
        urls={name: file.url for name, file in files_by_name.items()},
        retry_if_failed=_RETRY_COUNT,
    )
    with _silence_pooch():
        for name, file in files_by_name.items():
            adapter = _ProgressAdapter(f"Downloading {name}", progress)
            downloader = pooch.HTTPDownloader(adapter, chunk_size=_CHUNK_BYTES, headers=_HEADERS)
            try:
                store.fetch(name, downloader=partial(_download_once, downloader))
            except _RefusedError as error:
                message = f"Could not download {file.url} (HTTP status {error})."
                if not file.is_optional:
                    raise MetierError(message) from error
                logging.getLogger("metier").warning(
                    f"{message} The release is installed without it. To add it, download the files in a "
                    "browser, and install them with --from and --replace."
                )
            except OSError as error:
                response = getattr(error, "response", None)
                cause = error.strerror or type(error).__name__
                if response is not None:
                    cause = f"HTTP status {response.status_code}"
                raise MetierError(f"Could not download {file.url} ({cause}).") from error
            except ValueError as error:
                raise MetierError(f"The file at {file.url} does not have the expected checksum.") from error


class _RefusedError(Exception):
    """The server answered with a client error status, the argument. Pooch does not retry this type."""


def _download_once(downloader: Any, url: str, output_path: str, store: Any) -> None:
    try:
        downloader(url, output_path, store)
    except OSError as error:
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status and status < HTTPStatus.INTERNAL_SERVER_ERROR and status not in _TRANSIENT_STATUSES:
            raise _RefusedError(status) from error
        raise


class _ProgressAdapter:
    """Passes the calls of Pooch's progress bar interface to a `Progress`. Pooch sets `total`, in bytes."""

    def __init__(self, stage: str, progress: Progress) -> None:
        self.total = 0
        self._stage = stage
        self._progress = progress
        self._byte_count = 0

    def update(self, byte_count: int) -> None:
        self._byte_count += byte_count
        self._progress(self._stage, min(self._byte_count / self.total, 1.0) if self.total else 0.0)

    def reset(self) -> None:
        self._byte_count = 0

    def close(self) -> None:
        self._progress(self._stage, 1.0)


@share_between_threads
@contextmanager
def _silence_pooch() -> Iterator[None]:
    """Keep Pooch from logging the path of the temporary directory."""
    import pooch

    logger = pooch.get_logger()
    level = logger.level
    logger.setLevel("WARNING")
    try:
        yield
    finally:
        logger.setLevel(level)
