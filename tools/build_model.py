"""Rebuild the built-in SOC model from its tables: python tools/build_model.py

With --keep-titles, only the duty index and the calibration are rebuilt, which takes seconds.
"""

import argparse
from dataclasses import replace

import polars as pl

from metier import Coder
from metier.coding.embeddings import with_scorer
from metier.metrics.calibration import Calibration
from metier.progress import show_progress
from metier.scorers.duties import DutyIndex, DutySettings, FieldWeights
from metier.scorers.model_file import SOC_MODEL_PATH
from metier.taxonomy.builtin import read_employer_passages, read_soc, read_soc_postings, read_workplace_titles
from metier.text.word_lists import read_word_list
from metier.training.distillation import distill_matcher

# Both were fitted on validation rows. See docs/built-in-model.md.
CALIBRATION = Calibration(0.85, (0.9997, 0.9818, 0.9449, 0.9355, 0.9355), labelled_rows=3416)
DUTY_SETTINGS = DutySettings(
    posting=FieldWeights(title=0.55, vector=0.08, cosine=68),
    untitled=FieldWeights(title=0, vector=0.15, cosine=88),
    known_fractions=(0.55, 0.8),
    max_quality=0.85,
)


def build_duty_index(coder: Coder) -> DutyIndex:
    taxonomy = coder.taxonomy
    codes = taxonomy.nodes["code"].gather(taxonomy.occupations)

    def label_texts(*tables: pl.DataFrame) -> pl.DataFrame:
        occupation = pl.col("code").replace_strict(codes, range(len(codes)))
        return pl.concat(table.select("text", occupation=occupation) for table in tables)

    is_duty = pl.col("kind").is_in(["keyword", "answer"])
    return DutyIndex.fit(
        titles=label_texts(taxonomy.terms.filter(~is_duty), read_workplace_titles()),
        duties=label_texts(taxonomy.terms.filter(is_duty), read_soc_postings()),
        boilerplate=read_word_list("boilerplate.txt"),
        employer_passages=read_employer_passages(),
        class_weights=coder.scorer.occupations,
        settings=DUTY_SETTINGS,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep-titles", action="store_true")
    if parser.parse_args().keep_titles:
        coder = Coder.load()
    else:
        with show_progress() as progress:
            coder = distill_matcher(read_soc(), "english", 0, progress, read_workplace_titles())
    notes = {
        "data": "Model-written titles and postings. Codes, official titles and employment: O*NET and BLS",
        "confidence": "Calibrated on US résumé titles, H-1B filings and US postings; approximate elsewhere",
    }
    scorer = replace(coder.scorer, duties=build_duty_index(coder))
    with_scorer(coder, scorer, notes, calibration=CALIBRATION).save(SOC_MODEL_PATH)


if __name__ == "__main__":
    main()
