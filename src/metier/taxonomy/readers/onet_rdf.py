"""The O*NET database as RDF. The parser streams triples, and only the required properties are kept."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

import polars as pl

from metier.errors import MetierError, import_extra
from metier.taxonomy.readers.onet import (
    RATED_ELEMENTS,
    build_links,
    build_onet_tree,
    pivot_ratings,
    read_version,
)
from metier.taxonomy.readers.release import Release, ReleaseFile
from metier.taxonomy.relations import Relation
from metier.taxonomy.tree import TaxonomyTree

PUBLISHER = "onet"
FILE_PATTERN = ".*"
SUFFIXES = (".nt", ".ttl", ".rdf", ".jsonld")
_SCHEMA = "https://www.onetcenter.org/rdf/schema/onet/"
_NODE_PROPERTIES = ("onetSOCCode", "title", "description")
_TITLE_PROPERTIES = (
    ("common", "hasReportedTitle", "reportedJobTitle"),
    ("other", "hasJobTitle", "jobTitle"),
    ("other", "hasJobTitle", "shortTitle"),
)
_RATING_PROPERTIES = ("hasRating", "refersTo", "dataValue", "scaleID", "elementID", "elementName")
_RELATION_PROPERTIES = {
    Relation.TASK: ("hasTask", "taskID", "task"),
    Relation.TASK_ACTIVITY: ("taskID", "hasDWA", "refersTo", "elementID", "elementName"),
    Relation.JOB_ZONE: ("hasRating", "refersTo", "jobZone"),
    Relation.RELATED_OCCUPATION: ("hasRelatedOccupation", "refersTo", "relatedIndex"),
    Relation.SOFTWARE: ("hasSoftware", "refersTo", "workplaceExample"),
} | dict.fromkeys(RATED_ELEMENTS.values(), _RATING_PROPERTIES)


class _TripleStore:
    """The subjects and objects of each of `properties`, with resources as integers to save memory."""

    def __init__(self, files: Iterable[ReleaseFile], properties: Collection[str]) -> None:
        rdf = import_extra("pyoxigraph", extra="rdf", purpose="Reading RDF")
        self._columns: dict[str, tuple[list[int], list[Any]]] = defaultdict(lambda: ([], []))
        columns_by_predicate = {rdf.NamedNode(_SCHEMA + name): self._columns[name] for name in properties}
        resource_ids: dict[Any, int] = {}
        for file in files:
            with file.open() as stream:
                try:
                    for triple in rdf.parse(stream, rdf.RdfFormat.from_extension(file.suffix[1:])):
                        if columns := columns_by_predicate.get(triple.predicate):
                            subjects, objects = columns
                            term = triple.object
                            is_literal = isinstance(term, rdf.Literal)
                            subjects.append(resource_ids.setdefault(triple.subject, len(resource_ids)))
                            objects.append(
                                term.value if is_literal else resource_ids.setdefault(term, len(resource_ids))
                            )
                except SyntaxError as error:
                    raise MetierError(f"{file.name} is not valid RDF: {error}") from error

    def select_property(self, column: str, name: str) -> pl.DataFrame:
        """Return each `resource` that has the property `name`, with the property's value in `column`."""
        subjects, objects = self._columns[name]
        dtype = pl.Int64 if name.startswith("has") or name == "refersTo" else pl.String
        table = pl.DataFrame(
            {"resource": subjects, column: objects}, {"resource": pl.Int64, column: dtype}, strict=False
        )
        return table.unique(maintain_order=True)

    def walk_links(self, table: pl.DataFrame, *path: str, **values: str) -> pl.DataFrame:
        """Follow the properties in `path` from each row's `resource`, then join those in `values`."""
        for link in path:
            table = self.walk_links(table, to=link).drop("resource").rename({"to": "resource"})
        for column, name in values.items():
            table = table.join(self.select_property(column, name), on="resource", maintain_order="left")
        return table


def read_release(release: Release) -> TaxonomyTree:
    """Return O*NET under the SOC groups, with its titles and the requested relations."""
    files = release.find_files(FILE_PATTERN, SUFFIXES)
    # A release has a file for each class. Any other named file is read alone.
    if release.named_file and not release.find_file("occupation", SUFFIXES):
        files = [release.named_file]
    properties = {*_NODE_PROPERTIES, *(name for _, *names in _TITLE_PROPERTIES for name in names)}
    properties.update(
        name
        for kind, names in _RELATION_PROPERTIES.items()
        if release.includes_relations(kind)
        for name in names
    )
    if "hasRating" not in properties:
        files = [file for file in files if not file.key.endswith("rating")]
    store = _TripleStore(files, properties)
    codes = store.select_property("code", "onetSOCCode")
    if codes.is_empty():
        raise MetierError(f"{release.path} holds no O*NET occupations. For ESCO, use its CSV release.")
    occupations = store.walk_links(codes, title="title").join(
        store.select_property("description", "description"), on="resource", how="left"
    )
    titles = [
        store.walk_links(codes, link, text=name).with_columns(kind=pl.lit(kind))
        for kind, link, name in _TITLE_PROPERTIES
    ]
    return build_onet_tree(
        read_version(release),
        occupations.drop("resource"),
        titles,
        _extract_relations(store, codes.rename({"code": "source"})),
    )


def _extract_relations(store: _TripleStore, occupations: pl.DataFrame) -> list[pl.DataFrame]:
    walk_links = store.walk_links
    related = walk_links(occupations, "hasRelatedOccupation", level="relatedIndex")
    tasks = store.select_property("source", "taskID")
    # A rating refers both to an element and to a scale.
    rated = walk_links(occupations, "hasRating", value="dataValue").with_columns(rating="resource")
    scales = walk_links(rated, "refersTo", scale="scaleID").select("rating", "scale")
    elements = walk_links(rated, "refersTo", target="elementID", label="elementName")
    tables = {
        Relation.TASK: walk_links(occupations, "hasTask", target="taskID", label="task"),
        Relation.TASK_ACTIVITY: walk_links(
            tasks, "hasDWA", "refersTo", target="elementID", label="elementName"
        ),
        Relation.JOB_ZONE: walk_links(occupations, "hasRating", "refersTo", target="jobZone"),
        Relation.RELATED_OCCUPATION: walk_links(related, "refersTo", target="onetSOCCode"),
        Relation.SOFTWARE: walk_links(occupations, "hasSoftware", "refersTo", target="workplaceExample"),
    }
    return [
        *(build_links(relation, table) for relation, table in tables.items()),
        pivot_ratings(elements.join(scales, on="rating", maintain_order="left")),
    ]
