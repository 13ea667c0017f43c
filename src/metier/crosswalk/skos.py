"""Reading and writing links as SKOS in Turtle, and the RDF vocabulary that SSSOM shares."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

import polars as pl

from metier.crosswalk import review_format
from metier.crosswalk.review_format import NO, PREDICATES, RELATIONS_BY_PREDICATE
from metier.errors import MetierError, import_extra
from metier.taxonomy.taxonomy import Taxonomy

NAMESPACES = {
    "owl": "http://www.w3.org/2002/07/owl#",
    "semapv": "https://w3id.org/semapv/vocab/",
    "skos": "http://www.w3.org/2004/02/skos/core#",
    "sssom": "https://w3id.org/sssom/",
}
METIER_NAMESPACE = "urn:metier:"
MANUAL_JUSTIFICATION = "ManualMappingCuration"
_AUTOMATIC_JUSTIFICATION = "CompositeMatching"


def read_turtle(path: Path) -> pl.DataFrame:
    """Return the SKOS mappings in `path` as a review table. One without a confidence counts as accepted.

    Raises:
        MetierError: The file is missing or invalid, it has no mappings, or the `rdf` extra is not installed.
    """
    triples = _parse_triples(path)
    owl, skos = NAMESPACES["owl"], NAMESPACES["skos"]
    objects = {(subject, predicate): value for subject, predicate, value in triples}
    confidences = {
        (objects.get((axiom, f"{owl}annotatedSource")), objects.get((axiom, f"{owl}annotatedTarget"))): value
        for axiom, predicate, value in triples
        if predicate == f"{NAMESPACES['sssom']}confidence"
    }
    rows = []
    for source, predicate, target in triples:
        if relation := RELATIONS_BY_PREDICATE.get(predicate.removeprefix(skos)):
            confidence = confidences.get((source, target))
            row = {"relation": relation, "rank": "1", "confidence": confidence}
            for side, uri in {"source": source, "target": target}.items():
                row[f"{side}_code"] = objects.get((uri, f"{skos}notation"), uri)
                row[f"{side}_title"] = objects.get((uri, f"{skos}prefLabel"))
                row[f"{side}_uri"] = uri if re.match("https?:", uri) else None
            row["verdict"] = None if confidence else relation
            rows.append(row)
    if not rows:
        raise MetierError(f"{path.name} has no SKOS mappings, such as skos:exactMatch.")
    return pl.DataFrame(rows, dict.fromkeys(rows[0], pl.String))


def format_turtle(review: pl.DataFrame, source: Taxonomy, target: Taxonomy) -> str:
    """Return Turtle with a SKOS triple for each link, and an OWL axiom with its justification.

    A triple asserts its link, so only accepted and sure links are included.

    Args:
        review: A result of `parse_verdicts`.
        source: The taxonomy of its source codes.
        target: The taxonomy of its target codes.
    """
    links = review.filter(review_format.build_active_filter(), ~review_format.build_unsure_filter())
    links = links.with_columns(predicate=select_predicate(), justification=select_justification())
    lines = [f"@prefix {prefix}: <{namespace}> ." for prefix, namespace in NAMESPACES.items()]
    for side, taxonomy in {"source": source, "target": target}.items():
        terms = [f"<{uri}>" for uri in build_uris(links, side, taxonomy)]
        links = links.with_columns(pl.Series(side, terms, pl.String))
        lines += ["", *_format_concepts(links.unique(side, maintain_order=True), side, taxonomy.language)]
    lines += map(_format_link, links.iter_rows(named=True))
    return "\n".join(lines) + "\n"


def select_predicate() -> pl.Expr:
    """Return the expression for each row's SKOS predicate. A rejection negates closeMatch."""
    relation = pl.when(pl.col("decision").ne_missing(NO)).then(review_format.select_relation())
    return relation.replace_strict(PREDICATES, default=PREDICATES["close"])


def select_justification() -> pl.Expr:
    """Return the expression for each row's SEMAPV term: manual if it has a verdict, and else automatic."""
    is_unreviewed = pl.col("decision").is_null()
    return (
        pl.when(is_unreviewed).then(pl.lit(_AUTOMATIC_JUSTIFICATION)).otherwise(pl.lit(MANUAL_JUSTIFICATION))
    )


def build_scheme_uri(taxonomy: Taxonomy) -> str:
    """Return a URN for `taxonomy`, such as urn:metier:onet-30.1."""
    return f"{METIER_NAMESPACE}{quote(taxonomy.name, '')}-{quote(taxonomy.release, '')}"


def build_uris(review: pl.DataFrame, side: str, taxonomy: Taxonomy) -> list[str | None]:
    """Return each row's URI on `side`: the publisher's, or else a URN in `taxonomy`; None without a code."""
    scheme_uri = build_scheme_uri(taxonomy)
    uris: list[str | None] = []
    for code, uri in review.select(f"{side}_code", f"{side}_uri").iter_rows():
        if not code:
            uris.append(None)
        elif uri and "://" in uri:
            uris.append(quote(uri, "%/:#?=&"))
        else:
            uris.append(f"{scheme_uri}:{quote(code, '')}")
    return uris


def _parse_triples(path: Path) -> list[tuple[str, str, str]]:
    rdf = import_extra("pyoxigraph", extra="rdf", purpose="Reading Turtle")
    if not path.is_file():
        raise MetierError(f"There is no file {path}.")
    try:
        quads = rdf.parse(path.read_bytes().removeprefix(b"\xef\xbb\xbf"), rdf.RdfFormat.TURTLE)
        return [(quad.subject.value, quad.predicate.value, quad.object.value) for quad in quads]
    except SyntaxError as error:
        raise MetierError(f"{path.name} is not valid Turtle: {error}") from error


def _format_concepts(links: pl.DataFrame, side: str, language: str | None) -> Iterator[str]:
    language_tag = f"@{language}" if language else ""
    for term, code, title in links.select(side, f"{side}_code", f"{side}_title").iter_rows():
        # All of JSON's string escapes are valid in Turtle.
        notation = json.dumps(code, ensure_ascii=False)
        label = json.dumps(title or code, ensure_ascii=False)
        yield f"{term} a skos:Concept ; skos:notation {notation} ; skos:prefLabel {label}{language_tag} ."


def _format_link(row: dict[str, Any]) -> str:
    predicate = f"skos:{row['predicate']}"
    confidence = "" if row["decision"] else f" ; sssom:confidence {float(row['confidence'] or 0):.3f}"
    return (
        f"\n{row['source']} {predicate} {row['target']} .\n"
        f"[] a owl:Axiom ; owl:annotatedSource {row['source']} ; owl:annotatedProperty {predicate} ;\n"
        f"  owl:annotatedTarget {row['target']} ;\n"
        f"  sssom:mapping_justification semapv:{row['justification']}{confidence} ."
    )
