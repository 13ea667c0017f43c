"""Moves as paragraphs for a terminal."""

import re
import shutil
import textwrap
from typing import Any

import polars as pl

_MIN_WIDTH = 40
_MAX_WIDTH = 110
_REASON_HEADINGS = {
    "matched_skills": "Matching skills",
    "missing_skills": "Missing skills",
    "shared_skills": "Shared skills",
    "shared_activities": "Shared work",
    "to_learn": "To learn",
}


def format_moves(moves: pl.DataFrame, side: str) -> str:
    """Return a paragraph for each move, wrapped to the terminal's width.

    Args:
        moves: The result of `Careers.moves` or `Careers.path`, or one person's rows of `Careers.match`.
        side: "source" or "target": the occupation that heads each paragraph.
    """
    width = max(min(shutil.get_terminal_size().columns, _MAX_WIDTH), _MIN_WIDTH)
    lines = []
    for number, move in enumerate(moves.iter_rows(named=True), 1):
        details = [_format_statistics(move, side), f"Barrier: {move['barrier']}" if move["barrier"] else ""]
        details += [
            f"{name}: {'; '.join(move[key])}" for key, name in _REASON_HEADINGS.items() if move.get(key)
        ]
        details += [_format_fallback_reason(move)]
        lines += [
            "",
            replace_control_characters(f"{number:2}. {move[f'{side}_title']} ({move[f'{side}_code']})"),
        ]
        for detail in details:
            lines += textwrap.wrap(
                replace_control_characters(detail), width, initial_indent=" " * 4, subsequent_indent=" " * 6
            )
    return "\n".join([*lines, ""])


def _format_statistics(move: dict[str, Any], side: str) -> str:
    sentences = []
    if move["median_wage_change"] is not None:
        sentences.append(f"Median pay {move['source_median_wage']:,} to {move['target_median_wage']:,}")
    elif "person" in move and move["target_median_wage"] is not None:
        sentences.append(f"Median pay {move['target_median_wage']:,}")
    if move.get("target_preparation"):
        sentences.append(f"Preparation: {move['target_preparation']}")
    if move["job_zone_change"] is not None:
        sentences.append(f"Job zone {move['source_job_zone']} to {move['target_job_zone']}")
    if move[f"{side}_employment"] is not None:
        sentences.append(f"{move[f'{side}_employment']:,} jobs")
    return ". ".join(sentences)


def _format_fallback_reason(move: dict[str, Any]) -> str:
    if "person" in move or move["shared_skills"] or move["shared_activities"]:
        return ""
    return f"Same group: {move['shared_group']}" if move["shared_group"] else "Little of the work is shared."


def replace_control_characters(text: str) -> str:
    """Return `text` with a space for each run of characters that a terminal would interpret."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", text)
