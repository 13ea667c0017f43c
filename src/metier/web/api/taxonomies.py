"""Routes for searching taxonomies and looking up codes."""

from typing import Any

import polars as pl
from fastapi import APIRouter, Request
from pydantic import BaseModel

from metier.review.records import NotFoundError
from metier.review.search import search_nodes
from metier.taxonomy.taxonomy import Node as TaxonomyNode
from metier.taxonomy.taxonomy import Taxonomy
from metier.web.api.fields import Name, SearchLimit, SearchQuery
from metier.web.services import get_services

router = APIRouter(prefix="/api/taxonomies/{name}", tags=["Taxonomies"])
_MAX_PROFILE_TERMS = 30


class Node(BaseModel):
    code: str
    title: str
    parent: str | None
    level: str
    description: str | None
    uri: str | None
    employment: float | None
    median_wage: float | None


class Profile(Node):
    path: list[Node]
    children: list[Node]
    titles: list[str]
    keywords: list[str]


class Outline(BaseModel):
    name: str
    release: str
    levels: list[str]
    default_level: str
    children: list[Node]


class Match(BaseModel):
    code: str
    title: str
    match: str


def _serialize_node(node: TaxonomyNode) -> dict[str, Any]:
    return {
        "code": node.code,
        "title": node.title,
        "parent": node.parent,
        "level": node.level,
        "description": node.description,
        "uri": node.uri,
        "employment": node.employment,
        "median_wage": node.median_wage,
    }


def build_profile(taxonomy: Taxonomy, code: str) -> dict[str, Any]:
    """Return the fields of a `Profile` for `code`."""
    if code not in taxonomy:
        raise NotFoundError(f'{taxonomy.name} has no code "{code}".')
    # A SOC code's titles are listed under its first O*NET occupation.
    terms = taxonomy.terms.filter(pl.col("code").is_in([code, f"{code}.00"]))
    titles = terms.filter(~pl.col("kind").is_in(["keyword", "answer"])).sort("kind", maintain_order=True)
    return _serialize_node(taxonomy[code]) | {
        "path": [_serialize_node(node) for node in taxonomy.path(code)],
        "children": [_serialize_node(node) for node in taxonomy.children(code)],
        "titles": titles["text"].unique(maintain_order=True).head(_MAX_PROFILE_TERMS).to_list(),
        "keywords": terms.filter(kind="keyword")["text"].head(_MAX_PROFILE_TERMS).to_list(),
    }


@router.get("", response_model=Outline, operation_id="taxonomy_outline")
def get_outline(name: str, request: Request) -> Any:
    """Return a taxonomy's levels and top-level groups."""
    taxonomy = get_services(request).registry.get_taxonomy(name)
    metadata = {field: getattr(taxonomy, field) for field in ("name", "release", "levels", "default_level")}
    return metadata | {"children": [_serialize_node(node) for node in taxonomy.children()]}


@router.get("/search", response_model=list[Match], operation_id="search_taxonomy")
def search_taxonomy(
    name: str, query: SearchQuery, request: Request, limit: SearchLimit = 50, level: Name | None = None
) -> Any:
    """Find nodes by code, or by a title with all the words of `q`. `level` maps them to that level."""
    return (
        search_nodes(get_services(request).registry.get_taxonomy(name), query, level).head(limit).to_dicts()
    )


@router.get("/codes/{code:path}", response_model=Profile, operation_id="look_up_code")
def get_node(name: str, code: str, request: Request) -> Any:
    """Return a node with its path, children, titles and keywords."""
    return build_profile(get_services(request).registry.get_taxonomy(name), code)
