"""A t-SNE map of a trained model's nodes, coloured by top-level group."""

from xml.etree.ElementTree import Element

import numpy as np

from metier.errors import MetierError, import_extra
from metier.reports.charts import create_element, get_color_class
from metier.reports.page import Section
from metier.taxonomy.taxonomy import Taxonomy

_HEADING = "Map of the nodes"
# More colours would be indistinguishable, and more markers would overlap.
_MAX_GROUP_COUNT = 10
_MAX_OCCUPATION_COUNT = 700
_MAX_PERPLEXITY = 30
_ITERATION_COUNT = 500
_WIDTH = 760
_HEIGHT = 560
_MARGIN = 20
_MAX_LABEL_LENGTH = 10


def build_node_map(taxonomy: Taxonomy, embeddings: np.ndarray) -> Section:
    """Return a section with the map, or with installation advice if scikit-learn is missing.

    Args:
        taxonomy: The model's taxonomy.
        embeddings: Array of shape (node_count, dimension).
    """
    top_nodes = taxonomy.ancestors[0]
    occupations = taxonomy.occupations
    all_groups, sizes = np.unique(top_nodes[occupations], return_counts=True)
    if sizes.max() > 1:
        groups = np.sort(all_groups[np.argsort(-sizes, kind="stable")[:_MAX_GROUP_COUNT]])
        candidates = occupations[np.isin(top_nodes[occupations], groups)]
    else:  # In a flat taxonomy, every occupation is its own group.
        groups = all_groups[:0]
        candidates = occupations
    sample = np.random.default_rng(0).permutation(np.setdiff1d(candidates, groups))[:_MAX_OCCUPATION_COUNT]
    nodes = np.append(sample, groups)
    try:
        points = _project_to_pixels(embeddings[nodes])
    except MetierError as error:
        return Section(_HEADING, [str(error)])

    scope = f"the {len(occupations):,} occupations"
    if len(sample) < len(occupations):
        scope = f"{len(sample):,} of {scope}"
    if 0 < len(groups) < len(all_groups):
        scope += f", from the {len(groups)} largest of {len(all_groups)} groups"
    caption = f"A t-SNE map of {scope}."
    if len(groups):
        caption += " A ringed dot is a group at the top level."
    caption += (
        " Close dots have similar embeddings; long distances mean little. Point at a dot for its title."
    )
    return Section(_HEADING, [caption, _render_map(taxonomy, nodes, points, groups)])


def _project_to_pixels(embeddings: np.ndarray) -> np.ndarray:
    """Return seeded t-SNE coordinates of shape (point_count, 2), scaled to the map's area."""
    manifold = import_extra("sklearn.manifold", extra="train", purpose="The map")
    points = np.zeros((len(embeddings), 2))
    if len(embeddings) > 1:
        tsne = manifold.TSNE(
            perplexity=min(_MAX_PERPLEXITY, len(embeddings) / 3),
            max_iter=_ITERATION_COUNT,
            metric="cosine",
            init="random",  # The default, PCA, divides by zero if all embeddings are equal.
            random_state=0,
        )
        points = tsne.fit_transform(embeddings).astype(float)
    fractions = (points - points.min(axis=0)) / (np.ptp(points, axis=0) + 1e-9)
    return _MARGIN + fractions * (np.array([_WIDTH, _HEIGHT]) - 2 * _MARGIN)


def _render_map(taxonomy: Taxonomy, nodes: np.ndarray, points: np.ndarray, groups: np.ndarray) -> Element:
    color_by_group = {group: get_color_class(index) for index, group in enumerate(groups.tolist())}
    codes = taxonomy.nodes["code"]
    titles = taxonomy.nodes["title"]

    def format_node(node: int) -> str:
        return codes[node] if codes[node] == titles[node] else f"{codes[node]} {titles[node]}"

    markers = []
    for node, (x, y) in zip(nodes.tolist(), points.round(1).tolist(), strict=True):
        tooltip = create_element("title", format_node(node))
        color = color_by_group.get(taxonomy.ancestors[0, node], get_color_class(0))
        if node in color_by_group:
            circle = create_element("circle", cx=x, cy=y, r=8, class_=color)
            text = codes[node][:_MAX_LABEL_LENGTH]
            label = create_element("text", text, x=x, y=round(y - 12, 1), text_anchor="middle")
            markers.append(create_element("g", [tooltip, circle, label], class_="group"))
        else:
            markers.append(create_element("circle", [tooltip], cx=x, cy=y, r=3.5, class_=color))
    view_box = f"0 0 {_WIDTH} {_HEIGHT}"
    svg = create_element("svg", markers, viewBox=view_box, role="img", aria_label="t-SNE map of nodes")
    items = [
        create_element("li", format_node(group), class_=color) for group, color in color_by_group.items()
    ]
    return create_element("div", [svg, create_element("ul", items)], class_="map")
