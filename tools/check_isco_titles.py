"""List the built-in ISCO-08 titles that the other languages would file elsewhere, for review.

python tools/check_isco_titles.py > suspects.tsv

Each fold of languages is coded by a model that was trained on the other folds. Cognates and loanwords carry
the evidence. The output's rows are ordered by how far that model prefers its own `suggestion` to the `code`.
"""

import sys

import numpy as np
import polars as pl
from build_isco_model import CONFIG, build_examples, train_encoder
from scipy import special

from metier.progress import show_progress
from metier.taxonomy.builtin import list_isco_languages, read_isco, read_isco_terms
from metier.text.normalization import normalize_texts

FOLD_COUNT = 3
MIN_SUGGESTION_PROBABILITY = 0.9
MIN_COVERAGE = 0.85
BLOCK_SIZE = 4096


def find_suspects() -> pl.DataFrame:
    isco, languages = read_isco(), list_isco_languages()
    codes = isco.nodes["code"].gather(isco.occupations)
    titles = pl.concat(
        build_examples(read_isco_terms(language), isco).with_columns(language=pl.lit(language))
        for language in languages
    ).filter(pl.col("kind") != "keyword")
    suspects = []
    for fold in range(FOLD_COUNT):
        is_held_out = pl.col("language").is_in(languages[fold::FOLD_COUNT])
        with show_progress() as progress:
            encoder, class_vectors = train_encoder({"isco": titles.filter(~is_held_out)}, progress)
        for block in titles.filter(is_held_out).iter_slices(BLOCK_SIZE):
            vectors, coverage = encoder.encode_titles(normalize_texts(block["text"].to_list()))
            probabilities = special.softmax(CONFIG.logit_scale * vectors @ class_vectors["isco"].T, axis=1)
            labels, suggestions = block["label"].to_numpy(), probabilities.argmax(axis=1)
            rows = block.select(
                "language",
                "text",
                code=codes.gather(labels),
                suggestion=codes.gather(suggestions),
                margin=probabilities.max(axis=1) - probabilities[np.arange(block.height), labels],
            )
            is_confident = (probabilities.max(axis=1) >= MIN_SUGGESTION_PROBABILITY) & (
                coverage >= MIN_COVERAGE
            )
            suspects.append(rows.filter(is_confident & (suggestions != labels)))
    return pl.concat(suspects).sort("margin", descending=True)


if __name__ == "__main__":
    sys.stdout.write(find_suspects().write_csv(separator="\t", float_precision=3))
