"""Addition of an occupation to a trained model from its titles alone. This does not need PyTorch."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import logsumexp

from metier.coding.batches import map_chunks
from metier.coding.coder import Coder
from metier.coding.embeddings import Embedder, NodeEmbeddings, get_embedder, with_scorer
from metier.errors import MetierError
from metier.numeric.fixed_point import normalize_rows
from metier.numeric.linear_model import fit_logistic_regression
from metier.scorers.static import StaticModel
from metier.taxonomy.taxonomy import Taxonomy
from metier.text.jobs import Jobs

_MAX_NEGATIVE_COUNT = 10_000
# The weight of one of the new titles, relative to one of the taxonomy's existing titles.
_POSITIVE_WEIGHT = 20
# The weight of the parent's embedding in the new node's, relative to the mean of its titles.
_PARENT_WEIGHT = 0.5
_BLOCK_ROW_COUNT = 1000


def add_occupation(
    model: Coder | str | Path | None,
    code: str,
    titles: str | Sequence[str],
    *,
    parent: str | None = None,
    description: str | None = None,
) -> Coder:
    """Return a new coder that can also answer `code`.

    Args:
        model: A trained `Coder`, the path of one, or None for the built-in model.
        code: The new occupation's code.
        titles: Its job titles. The first is its official title.
        parent: The code of its group. It is required if the taxonomy has several levels.
        description: What the occupation does.

    Raises:
        MetierError: If `code` exists already, `parent` is unknown, or the model can read none of the text.
    """
    coder = model if isinstance(model, Coder) else Coder.load(model)
    scorer = get_embedder(coder)
    original = coder.taxonomy
    code = code.strip()
    titles = [title.strip() for title in ([titles] if isinstance(titles, str) else titles) if title.strip()]
    taxonomy = _add_node(original, code, titles, parent, description)
    positives = _embed_titles(scorer, titles, description)
    weights, bias = _fit_class_weights(scorer, original, positives)

    # The existing nodes keep their order. A parent that was a leaf stops being an occupation.
    new_node = taxonomy.node_indices[code]
    shifted_nodes = np.delete(np.arange(taxonomy.nodes.height), new_node)
    class_nodes = np.append(shifted_nodes[original.occupations], new_node)
    order = class_nodes.argsort()[np.isin(np.sort(class_nodes), taxonomy.occupations)]
    extended_scorer = replace(
        scorer,
        occupations=np.vstack([scorer.occupations, weights])[order].astype(np.float32),
        bias=np.append(scorer.bias, bias)[order].astype(np.float32),
    )
    if isinstance(scorer, StaticModel) and scorer.duties:
        # The new occupation has the duties of the one that its titles got before.
        nearest = (positives.mean(axis=0) @ scorer.occupations.T + scorer.bias).argmax()
        sources = np.append(np.arange(len(scorer.bias)), nearest)[order]
        extended_scorer = replace(extended_scorer, duties=scorer.duties.select_occupations(sources))
    members = {}
    if stored := NodeEmbeddings.from_model(coder.model):
        vector = normalize_rows(positives).mean(axis=0)
        if parent:
            vector += _PARENT_WEIGHT * stored.embeddings[original.get_node_index(parent)]
        embeddings = np.insert(stored.embeddings, new_node, normalize_rows(vector[None])[0], axis=0)
        members = NodeEmbeddings(embeddings, shifted_nodes[stored.edges]).pack()
    notes = {"added": [*coder.model.card.get("added", ()), code]}
    return with_scorer(coder, extended_scorer, notes, taxonomy=taxonomy, members=members)


def _add_node(
    taxonomy: Taxonomy, code: str, titles: list[str], parent: str | None, description: str | None
) -> Taxonomy:
    """Return a copy of `taxonomy` with one more node, whose other titles are its terms."""
    if not code or not titles:
        raise MetierError("A new occupation needs a code and a title.")
    if code in taxonomy:
        raise MetierError(f'{taxonomy.name} has the code "{code}" already: {taxonomy[code].title}.')
    if parent is None and len(taxonomy.levels) > 1:
        raise MetierError(f"Name the group of {taxonomy.name} that {code} belongs to, with `parent`.")
    depth = taxonomy.depths[taxonomy.get_node_index(parent)] + 1 if parent else 0
    node = {
        "code": code,
        "title": titles[0],
        "parent": parent,
        "level": taxonomy.levels[min(depth, len(taxonomy.levels) - 1)],
        "description": description,
    }
    terms = pl.DataFrame({"code": code, "kind": "other", "text": titles}).slice(1)
    return Taxonomy.build(
        name=taxonomy.name,
        release=taxonomy.release,
        language=taxonomy.language,
        levels=taxonomy.levels,
        default_level=taxonomy.default_level,
        nodes=pl.concat([taxonomy.nodes, pl.DataFrame([node])], how="diagonal_relaxed"),
        terms=pl.concat([taxonomy.terms, terms], how="diagonal_relaxed"),
    )


def _embed_titles(scorer: Embedder, titles: list[str], description: str | None) -> np.ndarray:
    """Return the vectors of the readable titles, each alone and again with `description`."""
    jobs = Jobs(titles)
    if description:
        jobs = Jobs(titles * 2, [""] * len(titles) + [description] * len(titles))
    vectors, input_quality, _ = scorer.embed(jobs)
    if not input_quality.any():
        raise MetierError(
            "The model knows none of these words. Add titles, or train it again with the new code."
        )
    return vectors[input_quality > 0]


def _fit_class_weights(
    scorer: Embedder, taxonomy: Taxonomy, positives: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the weights and bias of one more softmax class, with the existing classes fixed.

    That is a logistic regression whose offset is the bias minus the logsumexp of the existing logits. The
    negatives are the taxonomy's titles, and the prior has the mean and variance of the existing weights.
    """
    terms = taxonomy.terms.filter(pl.col("kind") != "keyword")["text"]
    stride = len(terms) // _MAX_NEGATIVE_COUNT + 1
    negative_jobs = Jobs([*taxonomy.nodes["title"], *terms.gather_every(stride)])
    vectors = np.vstack([positives, *map_chunks(lambda chunk, _: scorer.embed(chunk).vectors, negative_jobs)])
    is_positive = np.arange(len(vectors)) < len(positives)

    bias = float(np.median(scorer.bias))
    blocks = np.array_split(vectors, len(vectors) // _BLOCK_ROW_COUNT + 1)
    log_normalizers = [logsumexp(block @ scorer.occupations.T + scorer.bias, axis=1) for block in blocks]
    prior_mean = scorer.occupations.mean(axis=0).astype(np.float64)
    weights = fit_logistic_regression(
        vectors,
        is_positive,
        l2_strength=1 / (scorer.occupations - prior_mean).var() / len(prior_mean),
        prior_mean=prior_mean,
        offsets=bias - np.concatenate(log_normalizers),
        row_weights=np.where(is_positive, _POSITIVE_WEIGHT, 1),
    )
    return weights, bias
