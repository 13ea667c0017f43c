"""A SKOS concept scheme in RDF: its concepts' labels, notations, definitions and broader concepts."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

import polars as pl

from metier.errors import MetierError, format_items, import_extra
from metier.taxonomy.readers.layouts import Entries
from metier.taxonomy.readers.release import ReleaseFile

_FORMATS = {".nt": "nt", ".ttl": "ttl", ".rdf": "rdf", ".xml": "rdf", ".owl": "rdf", ".jsonld": "jsonld"}
_SKOS = "http://www.w3.org/2004/02/skos/core#"
_TYPE = "http://www.w3.org/1999/02/22-rdf-syntax-ns#type"
_PEEK_BYTES = 2**20

type _Values = dict[str, dict[str, list[tuple[str, str]]]]
"""By property and subject, the values with their languages. The language of a link is ""."""


def is_skos(file: ReleaseFile) -> bool:
    """Return whether `file` is RDF that uses the SKOS vocabulary, and is not part of O*NET."""
    if file.suffix not in _FORMATS:
        return False
    with file.open() as stream:
        start = stream.read(_PEEK_BYTES)
    return b"/2004/02/skos/core" in start and b"onetcenter.org/rdf/schema" not in start


def read_skos(file: ReleaseFile, language: str | None) -> tuple[Entries, str | None]:
    """Return the concepts of `file`, and their language: `language`, English, or the most frequent one.

    Raises:
        MetierError: The file is invalid, has no concepts, or has no labels in `language`.
    """
    values = _read_properties(file)
    schemes = {uri for uri, types in values["type"].items() if (_SKOS + "Concept", "") not in types}
    uris = sorted(values["prefLabel"].keys() - schemes)
    if not uris:
        raise MetierError(f"{file.name} has no SKOS concept with a skos:prefLabel.")
    counts = Counter(tag for uri in uris for _, tag in values["prefLabel"][uri] if tag)
    if language and counts and language not in counts:
        raise MetierError(
            f'{file.name} does not have the language "{language}". It has: {", ".join(sorted(counts))}.'
        )
    language = language or (
        "en" if "en" in counts else max(sorted(counts), key=counts.__getitem__, default=None)
    )

    def list_texts(uri: str, *properties: str) -> list[str]:
        pairs = (pair for name in properties for pair in sorted(values[name].get(uri, [])))
        return [text for text, tag in pairs if tag in (language, "")]

    codes = _assign_codes(uris, values)
    parents = _find_parents(file, codes, values)
    rows = [
        {
            "row": number,
            "code": codes[uri],
            "title": [*list_texts(uri, "prefLabel"), min(values["prefLabel"][uri])[0]][0],
            "parent": parents.get(uri),
            "description": next(iter(list_texts(uri, "definition", "scopeNote")), None),
            "other": "|".join(list_texts(uri, "altLabel", "hiddenLabel")),
            "uri": uri,
        }
        for number, uri in enumerate(uris, 1)
    ]
    schema = dict.fromkeys(rows[0], pl.String) | {"row": pl.Int64}
    return Entries(file.name, pl.DataFrame(rows, pl.Schema(schema))), language


def _read_properties(file: ReleaseFile) -> _Values:
    """Return the SKOS properties by local name, and the SKOS classes of each subject as `type`."""
    rdf = import_extra("pyoxigraph", extra="rdf", purpose="Reading RDF")
    values: _Values = defaultdict(lambda: defaultdict(list))
    rdf_format = rdf.RdfFormat.from_extension(_FORMATS[file.suffix])
    with file.open() as stream:
        try:
            for triple in rdf.parse(stream, rdf_format, base_iri=Path("/", file.name).as_uri()):
                predicate, term = triple.predicate.value, triple.object
                if predicate.startswith(_SKOS) or (predicate == _TYPE and term.value.startswith(_SKOS)):
                    tag = (getattr(term, "language", None) or "").partition("-")[0].lower()
                    values[predicate.partition("#")[2]][triple.subject.value].append(
                        (term.value.strip(), tag)
                    )
        except SyntaxError as error:
            raise MetierError(f"{file.name} is not valid RDF: {error}") from error
    return values


def _assign_codes(uris: Iterable[str], values: _Values) -> dict[str, str]:
    """Return each concept's notation, or else the last segment of its URI, or the URI if that is shared."""
    codes = {
        uri: min(values["notation"][uri])[0]
        if uri in values["notation"]
        else re.split("[/#]", uri.rstrip("/"))[-1]
        for uri in uris
    }
    counts = Counter(codes.values())
    return {uri: code if code and counts[code] == 1 else uri for uri, code in codes.items()}


def _find_parents(file: ReleaseFile, codes: Mapping[str, str], values: _Values) -> dict[str, str]:
    """Return the code of each concept's parent. Of several, the first by URI that is not above another."""
    links = {(uri, parent) for uri, parents in values["broader"].items() for parent, _ in parents}
    links |= {(uri, parent) for parent, children in values["narrower"].items() for uri, _ in children}
    broader = defaultdict(list)
    for uri, parent in sorted(links):
        if uri in codes and parent in codes:
            broader[uri].append(parent)
    direct_parents = {
        uri: [parent for parent in parents if not any((other, parent) in links for other in parents)]
        or parents
        for uri, parents in broader.items()
    }
    if shared_codes := [codes[uri] for uri, parents in direct_parents.items() if len(parents) > 1]:
        logging.getLogger("metier").warning(
            f"In {file.name}, these concepts have several broader ones, of which the first by URI is used: "
            f"{format_items(shared_codes)}."
        )
    return {uri: codes[parents[0]] for uri, parents in direct_parents.items()}
