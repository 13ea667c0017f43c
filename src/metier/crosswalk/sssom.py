"""Conversion between review tables and SSSOM TSV. Other tools' SSSOM files are read as plain crosswalks."""

import hashlib
import json
import re
from urllib.parse import quote, unquote

import polars as pl

from metier.crosswalk import review_format, skos
from metier.crosswalk.review_format import NO, NO_MATCH, PAIR_COLUMNS, RELATIONS_BY_PREDICATE
from metier.tables.writing import escape_cells
from metier.taxonomy.taxonomy import Taxonomy

_NO_TERM = "sssom:NoTermFound"
# SSSOM has no slots for these review columns, so they are key=value pairs in `other`.
_OTHER_KEYS = ("source_code", "target_code", "source_uri", "target_uri", "rank", "status")
_KNOWN_PREFIXES = {
    "http://data.europa.eu/esco/occupation/": "esco",
    "http://data.europa.eu/esco/isco/": "escoisco",
    skos.METIER_NAMESPACE: "metier",
}


def is_sssom_review(cells: pl.DataFrame) -> bool:
    """Return whether `cells` is an SSSOM table that `format_sssom` wrote."""
    has_columns = {"subject_id", "mapping_justification", "other"} <= set(cells.columns)
    return has_columns and cells["other"].str.contains("source_code=").any()


def parse_sssom(cells: pl.DataFrame) -> pl.DataFrame:
    """Return the review columns of `cells`, for which `is_sssom_review` is true."""

    def get_slot(name: str) -> pl.Expr:
        return pl.col(name) if name in cells.columns else pl.lit(None, pl.String)

    def extract_other(key: str) -> pl.Series:
        values = cells["other"].str.extract(rf"(?:^|\|){key}=([^|]+)")
        return pl.Series([unquote(value) if value else None for value in values], dtype=pl.String)

    relation = get_slot("predicate_id").str.strip_prefix("skos:").replace(RELATIONS_BY_PREDICATE)
    relation = pl.when(get_slot("object_id") == _NO_TERM).then(pl.lit(NO_MATCH)).otherwise(relation)
    is_negated = get_slot("predicate_modifier").is_not_null()
    is_manual = get_slot("mapping_justification").str.ends_with(skos.MANUAL_JUSTIFICATION)
    return cells.select(
        **{key: extract_other(key) for key in _OTHER_KEYS},
        source_title=get_slot("subject_label"),
        target_title=get_slot("object_label"),
        confidence=get_slot("confidence"),
        relation=relation,
        verdict=pl.when(is_negated).then(pl.lit(NO)).when(is_manual).then(relation),
        note=get_slot("comment"),
    )


def format_sssom(review: pl.DataFrame, source: Taxonomy, target: Taxonomy) -> str:
    """Return SSSOM TSV with every verdict, and the proposals of the sources that no verdict resolves.

    Args:
        review: A result of `parse_verdicts`.
        source: The taxonomy of its source codes.
        target: The taxonomy of its target codes.
    """
    rows = _select_rows(review)
    prefixes = {namespace: prefix for prefix, namespace in skos.NAMESPACES.items()}
    subject_ids = [_to_curie(uri, prefixes, source) for uri in skos.build_uris(rows, "source", source)]
    object_ids = [_to_curie(uri, prefixes, target) for uri in skos.build_uris(rows, "target", target)]
    other_values = [
        "|".join(f"{key}={quote(value, ':/')}" for key, value in row.items() if value)
        for row in rows.select(_OTHER_KEYS).iter_rows(named=True)
    ]
    mappings = rows.select(
        subject_id=pl.Series(subject_ids),
        subject_label="source_title",
        predicate_id="skos:" + skos.select_predicate(),
        predicate_modifier=pl.when(decision=NO).then(pl.lit("Not")),
        object_id=pl.Series(object_ids),
        object_label="target_title",
        mapping_justification="semapv:" + skos.select_justification(),
        subject_source=pl.lit(_to_curie(skos.build_scheme_uri(source), prefixes, source)),
        object_source=pl.lit(_to_curie(skos.build_scheme_uri(target), prefixes, target)),
        confidence="confidence",
        other=pl.Series(other_values),
        comment="note",
    )
    mappings, _ = escape_cells(mappings.with_columns(pl.all().str.replace_all(r"\s+", " ")))
    body = mappings.write_csv(separator="\t")
    digest = hashlib.sha256(body.encode()).hexdigest()[:16]
    metadata = {
        "mapping_set_id": f"{skos.METIER_NAMESPACE}alignment:{digest}",
        "license": "https://w3id.org/sssom/license/unspecified",
        "mapping_tool": "metier",
        "subject_source_version": source.release,
        "object_source_version": target.release,
    }
    header_lines = [
        "curie_map:",
        *(f"  {prefix}: {json.dumps(namespace)}" for namespace, prefix in prefixes.items()),
        *(f"{key}: {json.dumps(value)}" for key, value in metadata.items()),
    ]
    return "".join(f"# {line}\n" for line in header_lines) + body


def _select_rows(review: pl.DataFrame) -> pl.DataFrame:
    """Return one row per exported pair. Only proposals keep their `status` and `confidence`."""
    decision = pl.col("decision")
    is_overridden = (decision == NO_MATCH) & review_format.build_accepted_filter().any().over("source_code")
    review = review.with_columns(decision=pl.when(is_overridden).then(pl.lit(NO)).otherwise(decision))
    is_proposal = pl.col("rank").is_not_null() | pl.col("target_code").is_null()
    rows = review.filter(decision.is_not_null() | (is_proposal & ~review_format.build_resolved_filter()))
    rows = rows.with_columns(
        # The verdict "no match" applies to the source, even on a candidate's row.
        pl.when(decision.ne_missing(NO_MATCH)).then(pl.col("target_code", "target_title", "target_uri")),
        pl.when(decision.is_null()).then(pl.col("status", "confidence")),
    )
    return rows.unique(PAIR_COLUMNS, keep="first", maintain_order=True)


def _to_curie(uri: str | None, prefixes: dict[str, str], taxonomy: Taxonomy) -> str:
    """Return the CURIE of `uri`. A new namespace is added to `prefixes`, named after `taxonomy`."""
    if uri is None:
        return _NO_TERM
    local_id_start = max(map(uri.rfind, "/#:")) + 1
    namespace = uri[:local_id_start]
    if namespace not in prefixes:
        taxonomy_prefix = re.sub(r"^[^a-z]+|[^a-z0-9]", "", taxonomy.name.lower()) or "taxonomy"
        prefix = _KNOWN_PREFIXES.get(namespace, taxonomy_prefix)
        prefixes[namespace] = f"{prefix}{len(prefixes)}" if prefix in prefixes.values() else prefix
    return f"{prefixes[namespace]}:{uri[local_id_start:]}"
