"""Rebuild the built-in ISCO-08 model from the title tables: python tools/build_isco_model.py

It learns two tasks with one encoder: ISCO-08 in every language, and SOC in English. The second carries over
what the SOC model learned from its sentence encoder, which helps when the encoder is fitted to a taxonomy.
"""

import argparse
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from random import Random

import numpy as np
import polars as pl
from safetensors.numpy import save
from scipy import sparse, special

from metier import Coder
from metier.metrics.calibration import Calibration
from metier.numeric.fixed_point import normalize_rows
from metier.numeric.top_k import select_top_k
from metier.progress import Progress, show_progress
from metier.scorers.model_file import ISCO_MODEL_PATH, Model
from metier.scorers.subword import (
    ANCHORS_MEMBER,
    SCORER_KIND,
    QuantizedRows,
    SubwordEncoder,
    SubwordModel,
    select_buckets,
)
from metier.scorers.subword_trainer import SubwordConfig, Task, train_vectors
from metier.taxonomy.builtin import (
    list_isco_languages,
    read_employer_passages,
    read_isco,
    read_isco_phrases,
    read_isco_terms,
    read_soc_postings,
    read_workplace_titles,
)
from metier.taxonomy.taxonomy import Taxonomy
from metier.text.jobs import Jobs
from metier.text.normalization import normalize_texts
from metier.text.subwords import featurize_subwords
from metier.text.word_lists import read_word_list

# Fitted on validation rows. See docs/isco.md.
CALIBRATION = Calibration(1.0, (0.9633, 0.9257, 0.9016, 0.8557), labelled_rows=9867)
REJECTION_LOGIT = 2.0
CONFIG = SubwordConfig(
    epoch_count=6, batch_size=256, dropout=0.55, logit_scale=14, table_rate=0.4, class_rate=0.4
)
DIMENSION = 192
ROW_COUNT = 2**18
SEEN_BIT_COUNT = 2**25
INITIAL_ROW_LENGTH = 0.1
EXAMPLE_WEIGHTS = {"common": 2.0, "other": 1.0, "answer": 1.0, "keyword": 0.7}
# Fractions of the titles that get a second example with advert noise, or within a sentence.
NOISE_FRACTION = 0.15
FRAME_FRACTION = 0.03
# The fraction of the duties that get a second example with boilerplate.
BOILERPLATE_FRACTION = 0.3
SOC_WEIGHT = 0.8
# Each word of the SOC model's vocabulary is an example of its likeliest occupations.
OCCUPATIONS_PER_WORD = 2
MIN_WORD_PROBABILITY = 0.05
PRIOR_WEIGHT = 0.5


def build_examples(terms: pl.DataFrame, taxonomy: Taxonomy) -> pl.DataFrame:
    """Return the `text`, `kind`, `label` (occupation index) and `weight` of each term."""
    codes = taxonomy.nodes["code"].gather(taxonomy.occupations)
    return terms.select(
        "text",
        "kind",
        label=pl.col("code").replace_strict(codes, range(len(codes)), return_dtype=pl.Int64),
        weight=pl.col("kind").replace_strict(EXAMPLE_WEIGHTS, return_dtype=pl.Float32),
    )


def add_noisy_titles(examples: pl.DataFrame, language: str) -> pl.DataFrame:
    """Add copies of some titles with advert noise or within a sentence, so that those words weigh little."""
    phrases = read_isco_phrases(language)
    noise, frames = (phrases.filter(kind=kind)["text"].to_list() for kind in ("noise", "frame"))
    if language == "en":
        for name in ("advert-noise.txt", "seniority.txt", "grades.txt", "places.txt"):
            noise += read_word_list(name)
    templates = [template for phrase in noise for template in (f"{{}}, {phrase}", f"{phrase} {{}}")]
    titles, random = examples.filter(pl.col("kind") != "keyword"), Random(language)
    parts = [examples]
    for choices, fraction in ((templates, NOISE_FRACTION), (frames, FRAME_FRACTION)):
        sample = titles[random.sample(range(titles.height), round(fraction * titles.height))]
        texts = [random.choice(choices).replace("{}", title) for title in sample["text"]]
        parts.append(sample.with_columns(text=pl.Series(texts)))
    return pl.concat(parts)


def build_descriptions(examples: pl.DataFrame, language: str) -> pl.DataFrame:
    """Return some duties again with boilerplate, so that its words weigh little in a description."""
    boilerplate = read_isco_phrases(language).filter(kind="boilerplate")["text"].to_list()
    if language == "en":
        boilerplate += read_word_list("boilerplate.txt") + read_employer_passages()
    duties, random = examples.filter(kind="keyword"), Random(language)
    sample = duties[random.sample(range(duties.height), round(BOILERPLATE_FRACTION * duties.height))]
    return sample.with_columns(
        text=pl.Series([f"{duty}, {random.choice(boilerplate)}" for duty in sample["text"]])
    )


def read_posting_terms() -> pl.DataFrame:
    """Return the postings' titles and sentences as English ISCO-08 terms."""
    postings = read_soc_postings().with_columns(code="isco")
    sentences = postings.select("code", text=pl.col("text").str.split(". ")).explode("text")
    titles = postings.select("code", text="title")
    return pl.concat(
        [titles.with_columns(kind=pl.lit("other")), sentences.with_columns(kind=pl.lit("keyword"))]
    )


def collect_isco_examples(isco: Taxonomy) -> pl.DataFrame:
    official = isco.nodes[isco.occupations].select("code", kind=pl.lit("other"), text="title")
    parts = [build_examples(official, isco)]
    for language in list_isco_languages():
        examples = build_examples(read_isco_terms(language), isco)
        if language == "en":
            examples = pl.concat([examples, build_examples(read_posting_terms(), isco)])
        parts += [add_noisy_titles(examples, language), build_descriptions(examples, language)]
    return pl.concat(parts)


def collect_soc_examples(coder: Coder) -> pl.DataFrame:
    """Return the built-in SOC terms and titles, and the SOC model's vocabulary with that model's labels."""
    words = [word for word in coder.scorer.features.vocabulary.words if word.isalpha()]
    probabilities = special.softmax(coder.scorer.score(Jobs(words)).logits, axis=1)
    labels = select_top_k(probabilities, OCCUPATIONS_PER_WORD)
    top_probabilities = np.take_along_axis(probabilities, labels, axis=1).ravel()
    word_examples = pl.DataFrame(
        {
            "text": np.repeat(words, OCCUPATIONS_PER_WORD),
            "kind": "keyword",
            "label": labels.ravel(),
            "weight": np.sqrt(top_probabilities),
        }
    ).filter(top_probabilities > MIN_WORD_PROBABILITY)
    workplace_terms = (
        read_workplace_titles().filter(pl.col("weight") > 0.5).with_columns(kind=pl.lit("other"))
    )
    term_examples = [
        build_examples(terms, coder.taxonomy) for terms in (coder.taxonomy.terms, workplace_terms)
    ]
    examples = pl.concat([*term_examples, word_examples])
    return examples.with_columns(pl.col("weight") * SOC_WEIGHT)


def train_encoder(
    examples: dict[str, pl.DataFrame], progress: Progress
) -> tuple[SubwordEncoder, dict[str, np.ndarray]]:
    """Return the encoder, and the class vectors of each task in `examples`."""
    random = np.random.default_rng(CONFIG.seed)
    features = featurize_subwords(normalize_texts(pl.concat(examples.values())["text"].to_list()))
    term_rows = sparse.csr_array(
        (features.feature_weights, select_buckets(features.keys, ROW_COUNT), features.feature_starts),
        (features.term_weights.shape[1], ROW_COUNT),
    )
    table = random.standard_normal((ROW_COUNT, DIMENSION), np.float32)
    table *= INITIAL_ROW_LENGTH / DIMENSION**0.5
    tasks, start = {}, 0
    for name, rows in examples.items():
        labels = rows["label"].to_numpy()
        class_vectors = normalize_rows(random.standard_normal((labels.max() + 1, DIMENSION), np.float32))
        term_weights = features.term_weights[start : start + rows.height]
        tasks[name] = Task(term_weights, labels, rows["weight"].to_numpy(), class_vectors)
        start += rows.height
    train_vectors(list(tasks.values()), term_rows, table, CONFIG, progress, "Training")
    is_seen = np.zeros(SEEN_BIT_COUNT, bool)
    is_seen[select_buckets(features.keys, SEEN_BIT_COUNT)] = True
    encoder = SubwordEncoder(
        shared_rows=QuantizedRows.from_vectors(table),
        seen_bits=np.packbits(is_seen, bitorder="little"),
        tuned_keys=np.zeros(0, np.int64),
        tuned_rows=QuantizedRows.from_vectors(table[:0]),
    )
    return encoder, {name: task.class_vectors for name, task in tasks.items()}


def build_model(progress: Progress) -> Model:
    isco = read_isco(list_isco_languages())
    examples = {"isco": collect_isco_examples(isco), "soc": collect_soc_examples(Coder.load())}
    encoder, anchors = train_encoder(examples, progress)
    # The tables give frequent occupations more titles.
    log_counts = np.log(np.bincount(examples["isco"]["label"]))
    bias = (PRIOR_WEIGHT * (log_counts - log_counts.mean())).astype(np.float32)
    scorer = SubwordModel(encoder, CONFIG.logit_scale * anchors["isco"], bias, REJECTION_LOGIT)
    settings, members = scorer.pack()
    card = {
        "method": "Trained on model-written titles, with no labelled data",
        "data": "Model-written titles and duties. Codes and group titles: ILO",
        "confidence": "Calibrated on curated titles and Polish adverts; approximate elsewhere",
        "languages": list_isco_languages(),
        "settings": asdict(CONFIG),
        "metier": version("metier"),
    }
    return Model(isco, CALIBRATION, SCORER_KIND, settings, members | {ANCHORS_MEMBER: save(anchors)}, card)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=ISCO_MODEL_PATH)
    output_path = parser.parse_args().output
    with show_progress() as progress:
        build_model(progress).save(output_path)


if __name__ == "__main__":
    main()
