"""The accuracy and speed of `metier align`, and the fitting of its parameters.

python benchmarks/align.py --data DIRECTORY [--parts accuracy methods others speed] [--split test]
python benchmarks/align.py --data DIRECTORY --parts fit     # rewrites settings.json from the train rows

The parts fit and methods need uv on the path, to train word vectors.
"""

import argparse
import json
import os
import subprocess
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import polars as pl
from measuring import METIER, measure_command

from metier import Crosswalk, storage
from metier.alignment import baselines, logit_models
from metier.alignment.aligner import BASELINE_METHODS, Aligner
from metier.alignment.concepts import Concepts, LabelledPairs, SimilarityMatrix
from metier.alignment.evaluation import evaluate_alignment, find_max_coverage
from metier.alignment.features import build_feature_factors
from metier.alignment.feedback import iter_feedback_features
from metier.alignment.logit_models import Features, MethodConfig, fit_weights
from metier.alignment.profiles import build_profiles
from metier.alignment.ranking import CANDIDATE_COUNT, NO_MATCH_PRIOR, Ranking
from metier.alignment.relations import RELATIONS
from metier.alignment.summary import format_summary
from metier.alignment.verdicts import read_verdicts, to_labelled_pairs
from metier.metrics.ranking import compute_first_hit_ranks
from metier.numeric.top_k import select_top_k
from metier.reports.alignment import write_alignment_report
from metier.tables import ReadOptions, read_table
from metier.taxonomy.taxonomy import Taxonomy
from metier.text.sentences import ENGLISH, SentenceEncoder

ESCO = "taxonomies/esco_1_2_1"
ONET = "taxonomies/onet_30_1_text"
CONFIG_KEYS = ("evidence", "precedents", "confidence", "no_match", "relation", "threshold", "sure")
CONFIG_DECIMALS = 2
RANKING_CANDIDATE_COUNT = 40
RANKING_L2_STRENGTH = 0.5
CONFIDENCE_L2_STRENGTH = 0.01
RELATION_L2_STRENGTH = 1
F1_THRESHOLDS = np.arange(1, 20) / 20
# The threshold must also hold on other taxonomies, so it has a floor.
MIN_SURE_THRESHOLD = 0.8
# The fraction of easy sources varies widely among national lists, so each sure one must reach 90% itself.
NATIONAL_SURE_THRESHOLD = 0.9
# Subtracted from a score to remove a target.
REMOVAL_PENALTY = 1000
# Most UK groups have a few index entries in many ISCO groups. A link needs this fraction of a group's.
MIN_INDEX_ENTRY_FRACTION = 0.1


def read_gold(data_directory: Path, split: str | None = None) -> pl.DataFrame:
    """Return the ESCO to O*NET gold pairs of `split`, or all of them."""
    rows = pl.read_csv(data_directory / "benchmarks/esco_onet/gold.csv", infer_schema=False)
    return rows.filter(split=split).drop("split") if split else rows.drop("split")


def train_word_vectors(aligner: Aligner) -> Path:
    """Return a cached .vec file trained on the two taxonomies' text, in place of a published one."""
    path = storage.get_data_directory() / "benchmarks" / "esco-onet.vec"
    if path.exists():
        return path
    texts = []
    for taxonomy in (aligner.source.taxonomy, aligner.target.taxonomy):
        texts += [*taxonomy.nodes["title"], *taxonomy.nodes["description"].drop_nulls()]
        texts += [*taxonomy.terms["text"], *taxonomy.relations["label"].drop_nulls()]
    order = np.random.default_rng(0).permutation(len(texts))
    corpus = "\n".join(" ".join(baselines.tokenize_text(texts[index])) for index in order)
    path.parent.mkdir(parents=True, exist_ok=True)
    with storage.write_atomically(path) as temporary_path:
        script = Path(__file__).with_name("word_vectors.py")
        subprocess.run(["uv", "run", "--script", script, temporary_path], input=corpus.encode(), check=True)
    return path


def build_title_concepts(nodes: pl.DataFrame, language: str) -> Concepts:
    """Return a flat taxonomy of `nodes`, which have titles and no descriptions."""
    nodes = nodes.with_columns(level=pl.lit("level1"))
    return Concepts.load(
        Taxonomy.build(name="titles", release="1", language=language, levels=["level1"], nodes=nodes)
    )


def read_labels(pairs: pl.DataFrame, aligner: Aligner) -> tuple[LabelledPairs, np.ndarray]:
    """Return `pairs` as indices, and their mask of shape (labelled_source_count, target_count)."""
    verdicts = read_verdicts(pairs, aligner.source, aligner.target)
    labels = to_labelled_pairs(verdicts, aligner.source, aligner.target)
    return labels, labels.build_accepted_mask(labels.sources, len(aligner.target))


def to_binary_classes(is_positive: np.ndarray) -> np.ndarray:
    """Return shape (case_count, 2): the correct option of each case of `build_binary_features`."""
    return np.column_stack([is_positive, ~is_positive])


def fit_ranking(features: Features, scores: np.ndarray, is_correct: np.ndarray, *, is_offset: bool) -> dict:
    """Return weights that rank a correct target first among the best by `scores`, which may be an offset."""
    candidates = select_top_k(scores, RANKING_CANDIDATE_COUNT)
    rows = np.flatnonzero(np.take_along_axis(is_correct, candidates, axis=1).any(axis=1))
    indices = rows[:, None], candidates[rows]
    return fit_weights(
        {name: values[indices] for name, values in features.items()},
        is_correct[indices],
        {},
        l2_strength=RANKING_L2_STRENGTH,
        offsets=scores[indices] if is_offset else 0,
    )


def fit_relations(aligner: Aligner, labels: LabelledPairs) -> dict:
    """Return the relation weights for the accepted pairs of `labels`."""
    is_correct = np.array(labels.relations)[:, None] == np.array(RELATIONS)
    features = aligner.relation_classifier.build_features(labels.accepted)
    return fit_weights(features, is_correct, {}, l2_strength=RELATION_L2_STRENGTH)


def fit_confidence(pairs: pl.DataFrame, aligner: Aligner, base_config: MethodConfig) -> dict:
    """Return the entries "no_match", "confidence", "threshold" and "sure", fitted to `pairs`."""
    labels, gold_mask = read_labels(pairs, aligner)
    sources = labels.sources
    scores, source_vectors, target_vectors = aligner.base_ranking.similarity

    def build_ranking(is_removed: np.ndarray) -> Ranking:
        masked_scores = scores[sources] - REMOVAL_PENALTY * is_removed
        return Ranking(SimilarityMatrix(masked_scores, source_vectors[sources], target_vectors), base_config)

    # Simulate sources with no match: remove their correct targets' major groups, or all but one other group.
    major_groups = aligner.target.groups[0]
    is_correct_group = gold_mask @ (major_groups[:, None] == np.unique(major_groups))
    other_groups = (np.random.default_rng(0).random(is_correct_group.shape) * ~is_correct_group).argmax(
        axis=1
    )
    removal_masks = [
        np.zeros_like(gold_mask),
        is_correct_group[:, major_groups],
        major_groups != other_groups[:, None],
    ]
    feature_sets = [build_ranking(mask).build_no_match_features() for mask in removal_masks]
    no_match_weights = fit_weights(
        {name: np.vstack([features[name] for features in feature_sets]) for name in feature_sets[0]},
        to_binary_classes(np.vstack(removal_masks).any(axis=1)),
        {},
        l2_strength=CONFIDENCE_L2_STRENGTH,
        case_weights=np.repeat([1 - NO_MATCH_PRIOR, NO_MATCH_PRIOR / 2, NO_MATCH_PRIOR / 2], len(sources)),
    )

    ranking = build_ranking(removal_masks[0])
    indices = (
        np.repeat(np.arange(len(sources)), CANDIDATE_COUNT),
        ranking.select_candidates(CANDIDATE_COUNT).ravel(),
    )
    is_correct = gold_mask[indices]
    confidence_weights = fit_weights(
        ranking.build_confidence_features(*indices),
        to_binary_classes(is_correct),
        {},
        l2_strength=CONFIDENCE_L2_STRENGTH,
    )
    config = replace(base_config, no_match_weights=no_match_weights, confidence_weights=confidence_weights)
    confidences = replace(ranking, config=config).compute_confidences(*indices)

    def compute_f1(threshold: float) -> float:
        is_proposed = confidences >= threshold
        return 2 * (is_correct & is_proposed).sum() / (gold_mask.sum() + is_proposed.sum())

    _, sure_threshold = find_max_coverage(confidences[::CANDIDATE_COUNT], is_correct[::CANDIDATE_COUNT])
    return {
        "no_match": no_match_weights,
        "confidence": confidence_weights,
        "threshold": max(F1_THRESHOLDS, key=compute_f1),
        "sure": max(sure_threshold, MIN_SURE_THRESHOLD),
    }


def fit_national_intercept(data_directory: Path, config: MethodConfig) -> dict:
    """Refit the confidence's constant to Denmark's list, which is harder than a translation of ESCO."""
    rows = pl.read_csv(data_directory / "benchmarks/melo/queries.csv.gz", infer_schema=False)
    rows = rows.filter(pl.col("code").str.contains("/occupation/"), dataset="dnk_q_da_c_da")
    source = build_title_concepts(rows.select("title", code="id"), "da")
    aligner = Aligner(source, Concepts.load(f"{data_directory}/taxonomies/esco_1_0_8:da"))
    pairs = rows.select(source_code="id", target_code="code", verdict=pl.lit("yes"))
    labels, gold_mask = read_labels(pairs, aligner)
    ranking = replace(aligner.base_ranking, config=config)
    best_targets = ranking.select_candidates(1)[labels.sources, 0]
    is_correct = gold_mask[np.arange(len(best_targets)), best_targets]
    features = dict(ranking.build_confidence_features(labels.sources, best_targets))
    constant = {"constant": features.pop("constant")}
    offsets = sum(config.confidence_weights[name] * values for name, values in features.items())
    intercept = fit_weights(constant, to_binary_classes(is_correct), {}, l2_strength=0, offsets=offsets)
    return {"confidence": config.confidence_weights | intercept, "sure": NATIONAL_SURE_THRESHOLD}


def fit_configs(options: argparse.Namespace) -> None:
    """Fit every method's parameters to the train rows. Each step reads the earlier ones from the file."""
    entries: dict = {"default": {key: {} for key in CONFIG_KEYS}}

    def save_config(name: str, values: dict) -> MethodConfig:
        rounded = json.loads(json.dumps(values), parse_float=lambda text: round(float(text), CONFIG_DECIMALS))
        entries.setdefault(name, {}).update(rounded)
        logit_models.CONFIG_PATH.write_text(json.dumps(entries, indent=2) + "\n", encoding="utf-8")
        return MethodConfig.load(name)

    aligner = Aligner.load(options.data / ESCO, options.data / ONET)
    train_pairs = read_gold(options.data, "train")
    labels, gold_mask = read_labels(train_pairs, aligner)
    sources = labels.sources
    source, target = (
        build_profiles(side, SentenceEncoder.load(ENGLISH)) for side in (aligner.source, aligner.target)
    )
    features = {}
    for name, (left, right) in build_feature_factors(source, target).items():
        product = left[sources] @ right.T
        features[name] = product if isinstance(product, np.ndarray) else product.toarray()
    cosines = source.combined[sources] @ target.combined.T
    save_config("default", {"evidence": fit_ranking(features, cosines, gold_mask, is_offset=False)})

    similarity = aligner.base_ranking.similarity
    blocks = [
        block_features for _, block_features in iter_feedback_features(similarity, aligner.source, labels)
    ]
    features = {name: np.vstack([block[name] for block in blocks])[sources] for name in blocks[0]}
    feedback_weights = fit_ranking(features, similarity.scores[sources], gold_mask, is_offset=True)
    base_config = save_config(
        "default", {"precedents": feedback_weights, "relation": fit_relations(aligner, labels)}
    )

    german_aligner = replace(aligner, source=Concepts.load(f"{options.data}/taxonomies/esco_1_2_0:de"))
    for name, full_aligner in {"default": aligner, "multilingual": german_aligner}.items():
        nodes = full_aligner.source.nodes.select("code", "title", "uri")
        title_aligner = replace(
            full_aligner, source=build_title_concepts(nodes, full_aligner.source.taxonomy.language)
        )
        save_config(name, fit_confidence(train_pairs, full_aligner, base_config))
        save_config(f"{name}-titles", fit_confidence(train_pairs, title_aligner, base_config))
    save_config(
        "multilingual-titles", fit_national_intercept(options.data, MethodConfig.load("multilingual-titles"))
    )

    for method in BASELINE_METHODS:
        save_config(method, {"evidence": {"cosine": 1}})
        baseline = replace(aligner, method=method, vectors=train_word_vectors(aligner))
        scores = baseline.base_ranking.similarity.scores[sources]
        save_config(method, {"evidence": fit_ranking({"cosine": scores}, scores, gold_mask, is_offset=False)})
        baseline = replace(baseline)  # The copy has no cached scores, so it uses the new weight.
        relation_weights = fit_relations(baseline, labels)
        save_config(
            method, fit_confidence(train_pairs, baseline, base_config) | {"relation": relation_weights}
        )
    print(f"Wrote {logit_models.CONFIG_PATH}. MRR on the train rows, by aggregation of SBERT's sentences:")
    for name, scores in aggregate_sentence_scores(aligner).items():
        print(f"  {name}: {(1 / compute_first_hit_ranks(scores[sources], gold_mask)).mean():.3f}")


def aggregate_sentence_scores(aligner: Aligner) -> dict[str, np.ndarray]:
    """Return the scores for three aggregations of sentence vectors, since the paper specifies none."""
    encoder = SentenceEncoder.load(ENGLISH)
    source_texts = baselines.extract_sentences(aligner.source)
    target_texts = baselines.extract_sentences(aligner.target)
    source_starts = np.flatnonzero(source_texts["concept"].is_first_distinct())
    target_starts = np.flatnonzero(target_texts["concept"].is_first_distinct())
    cosines = baselines.encode_texts(source_texts, encoder) @ baselines.encode_texts(target_texts, encoder).T
    best_cosines = np.maximum.reduceat(cosines, target_starts, axis=1)
    return {
        "cosine of the mean vectors": replace(aligner, method="sbert").base_ranking.similarity.scores,
        "mean of each sentence's best match": np.add.reduceat(best_cosines, source_starts),
        "best pair of sentences": np.maximum.reduceat(best_cosines, source_starts),
    }


def measure_accuracy(options: argparse.Namespace) -> None:
    """Print the metrics from ESCO to O*NET."""
    aligner = Aligner.load(options.data / ESCO, options.data / ONET)
    aligners = [aligner]
    if "methods" in options.parts:
        print("The fastText vectors are trained on the text of the two taxonomies.")
        aligners += [
            replace(aligner, method=name, vectors=train_word_vectors(aligner)) for name in BASELINE_METHODS
        ]
    train_pairs = read_gold(options.data, "train")
    if options.split == "test":
        evaluation = evaluate_alignment(aligners, read_gold(options.data, "test"), known=train_pairs)
    else:
        evaluation = evaluate_alignment(aligners, train_pairs, split=True)
    print(format_summary(evaluation), end="\n\n")
    if options.report:
        write_alignment_report(evaluation, options.report)


def read_uk_pairs(directory: Path) -> pl.DataFrame:
    """Return the links from UK SOC 2020 to ISCO-08 that the coding index in `directory` implies."""
    index = read_table(next(directory.glob("*volume2*")), ReadOptions(sheet="SOC2020 coding index"))
    pairs = index.select(
        source_code=pl.col("SOC_2020").cast(str), target_code=pl.col("^ISCO-08 code.*$").cast(str)
    )
    pairs = pairs.filter(pl.all_horizontal(pl.all().str.contains(r"^\d{3,4}$")))
    min_entry_count = MIN_INDEX_ENTRY_FRACTION * pl.len().over("source_code")
    return pairs.filter(pl.len().over("source_code", "target_code") >= min_entry_count).unique()


def measure_other_taxonomies(options: argparse.Namespace) -> None:
    """Print the metrics from O*NET to ESCO, from UK SOC to ISCO, and from Italy's CP to ESCO."""
    directory = options.data / "taxonomies"
    inverse_relations = {"broadMatch": "narrowMatch", "narrowMatch": "broadMatch"}
    reversed_pairs = read_gold(options.data).select(
        source_code="target_code", target_code="source_uri", match=pl.col("match").replace(inverse_relations)
    )
    italian_links = Crosswalk.load(directory / "istat_cp/IT_mapping_23.04.2021.csv.gz", reverse=True).links
    italian_nodes = italian_links.select(code="source_code", title="source_title").unique(
        "code", keep="first"
    )
    italian_taxonomy = build_title_concepts(italian_nodes, "it").taxonomy
    italian_pairs = italian_links.select("source_code", "target_code", "relation")
    for source, target, pairs in (
        (options.data / ONET, options.data / ESCO, reversed_pairs),
        (directory / "uk_soc_2020", directory / "isco_08", read_uk_pairs(directory / "uk_soc_2020")),
        (italian_taxonomy, options.data / ESCO, italian_pairs),
        (italian_taxonomy, f"{directory}/esco_1_0_8:it", italian_pairs),
    ):
        aligner = Aligner.load(source, target)
        evaluation = evaluate_alignment([aligner, replace(aligner, method="sbert")], pairs)
        print(format_summary(evaluation), end="\n\n")


def measure_speed(options: argparse.Namespace) -> None:
    """Print the time and memory of whole commands. The first prepares the encoder and both indexes."""

    def time_command(name: str, *arguments: str | Path, repeats: int = 3) -> None:
        run = measure_command(*METIER, "align", *arguments, repeats=repeats)
        print(f"ESCO to O*NET, {name}: {run.seconds:.1f} s, {run.megabytes:.0f} MB", flush=True)

    esco_path, onet_path = options.data / ESCO, options.data / ONET
    with TemporaryDirectory() as home_directory, patch.dict(os.environ, METIER_HOME=home_directory):
        time_command("empty cache, reading the publishers' files", esco_path, onet_path, repeats=1)
        time_command("cached, reading the publishers' files", esco_path, onet_path)
        Taxonomy.install("esco", esco_path)
        Taxonomy.install("onet", onet_path)
        time_command("cached and installed", "esco", "onet")
        known_path = Path(home_directory, "known.csv")
        read_gold(options.data, "train").write_csv(known_path)
        time_command("cached and installed, 80% known", "esco", "onet", "--known", known_path)


def main() -> None:
    parts = {
        "fit": fit_configs,
        "accuracy": measure_accuracy,
        "methods": measure_accuracy,
        "others": measure_other_taxonomies,
        "speed": measure_speed,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--data", type=Path, required=True, help="The directory with taxonomies/ and benchmarks/."
    )
    parser.add_argument(
        "--parts", nargs="+", choices=list(parts), default=[name for name in parts if name != "fit"]
    )
    parser.add_argument("--split", choices=["test", "train"], default="test")
    parser.add_argument("--report", type=Path, help="Write the ESCO to O*NET metrics as an HTML report.")
    options = parser.parse_args()
    for run_part in dict.fromkeys(parts[name] for name in options.parts):
        run_part(options)


if __name__ == "__main__":
    main()
