"""Parsing the text of a résumé, or of a list of skills, into a `Person`."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple

from metier.careers.lexicon import TitleLexicon
from metier.careers.people import YEAR, HeldJob, Person, parse_education
from metier.careers.redaction import redact_resume
from metier.text.normalization import has_letters

# Model-written: the words of section headings. A heading with words of several sections has the earliest.
_HEADING_PATH = Path(__file__).with_name("headings.tsv")
_MAX_HEADING_WORD_COUNT = 5
# A longer part of a line is prose, and not a title, an employer or a place.
_MAX_LABEL_WORD_COUNT = 7
_MIN_WRAPPED_WORD_COUNT = 5
_WRAP_CONTEXT_LENGTH = 100
_CONNECTIVES = {"a", "and", "as", "at", "by", "for", "from", "in", "of", "on", "the", "to", "with"}
_BULLET = re.compile(r"(?:[^\w\s(#*]+|\*(?!\*)|o(?=\s)|\d\d?[.)](?=\s))\s*")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:uary|ruary|ch|il|e|y|ust|t|t?ember|ober)?"
_DATE = rf"(?:(?:{_MONTH}|spring|summer|fall|autumn|winter)\.?,? ?|\d\d?[/.])?(?:19|20)\d\d"
_DATES = re.compile(
    rf"\b(?:(?:since|from) )?{_DATE}(?: ?(?:[-–—]+|to) ?(?P<end>{_DATE}|present|current|now|today|date))?\b",
    re.IGNORECASE,
)
_SEGMENT_SEPARATOR = re.compile(r"[\t|,;:•·()@–—]| - | at |(?<=\w{4})\.(?= |$)")
_STATED_JOB = re.compile(
    r"\b(?:(?:work(?:ed|ing|s)|employed|served|years?) as|am|I['’]m|is|was|been) a ((?:[\w/-]+ ?){1,5})"
)
# In a section on education, these parts name no field of study, and would suggest teaching.
_INSTITUTION = re.compile(
    r"\b(?:school|universi\w+|college|academy|institute|polytechnic|gpa|ged|dean|laude|honou?rs|graduat\w+)\b",
    re.IGNORECASE,
)
_DEGREE = re.compile(
    r"^(?:(?:bachelor|master|associate|doctor)\S*(?: of (?:applied |fine )?(?:science|arts?|philosophy))?"
    r"|(?-i:[ABM]\.?[AS]\.?[cS]?|Ph\.?D))\b\.?(?: degree)?(?: in| of)?",
    re.IGNORECASE,
)
_CREDENTIAL = re.compile(r" (?:licen[cs]e|certificat\w+).*", re.IGNORECASE)
# A US state after a town. Several are also job titles, such as MA and PA.
_STATE = re.compile(r"(?<=[a-z]), (?:MA|MD|PA|MT|CT|OR|VA|DC|MS|GA|LA|SD|ND)\b(?= *(?:$|[\d|(,–—-]))")
_SPOKEN_LANGUAGE = re.compile(r"\b(?:[ei]ngl\w+|anglais|spanish|native|fluent)\b", re.IGNORECASE)


class _Line(NamedTuple):
    """A line without its bullet and dates. `segments` are its parts between separators."""

    text: str
    segments: list[str]
    year: int | None
    is_bullet: bool

    @property
    def is_label(self) -> bool:
        """Whether the line is written like a title, an employer or a place, as opposed to a sentence."""
        if self.is_bullet and not self.year:
            return False
        words = [word for word in self.segments[0].split() if len(word) > 3] if self.segments else []
        is_capitalized = 2 * sum(word.islower() for word in words) <= len(words) - 1
        return len(words) <= _MAX_LABEL_WORD_COUNT and (is_capitalized or not words or bool(self.year))


@dataclass
class _Entry:
    """A job while its lines are being collected."""

    title: str
    duties: list[str] = field(default_factory=list)


def parse_resume(text: str, identifier: str, lexicon: TitleLexicon) -> Person:
    """Return the jobs, summary and education in a résumé or a list of skills.

    Personal details, employers, dates, hobbies and references are left out. Jobs are taken to be listed
    newest first, unless their years rise.
    """
    lines = (line.strip() for line in unicodedata.normalize("NFKC", text).splitlines())
    text = re.sub(r"\*\*|^#+ *", "", "\n".join(filter(None, lines)), flags=re.MULTILINE)
    text = redact_resume(
        text, lambda phrase: "" if _classify_heading(phrase) else lexicon.select_name(phrase)
    )
    sections = list(_iter_sections(text))
    has_headings = any(kind != "opening" for kind, _ in sections)
    entries: list[_Entry] = []
    years: list[int] = []
    credentials: list[HeldJob] = []
    headline = ""
    summary: list[str] = []
    education = 0
    for kind, section in sections:
        section_text = "\n".join(line.text for line in section)
        if kind == "ignored" or (kind == "languages" and _SPOKEN_LANGUAGE.search(section_text)):
            continue
        if kind in ("education", "opening"):
            education = max(education, parse_education(section_text))
        if kind == "education":
            summary += [subject for line in section for subject in _iter_subjects(line)]
            continue
        if kind == "credentials":
            credentials += _find_credentials(section, lexicon)
        is_job_list = kind == "experience" or not has_headings
        section_entries, other_lines = _collect_entries(section, lexicon, is_job_list, has_headings)
        entries += section_entries
        years += [line.year for line in section if line.year and section_entries]
        if kind == "opening" and has_headings:
            headline = next(filter(None, (_find_title(line, lexicon) for line in other_lines)), "")
            other_lines = [line for line in other_lines if not line.is_label]
        summary += [line.text for line in other_lines]
    jobs = [HeldJob(entry.title, "\n".join(entry.duties)) for entry in entries]
    if not (years and years[0] < years[-1]):
        jobs.reverse()
    return Person(
        identifier, credentials + jobs, HeldJob(headline, "\n".join(filter(None, summary))), education
    )


def _iter_subjects(line: _Line) -> Iterator[str]:
    """Yield the fields of study in a line on education, without the institution and the place after it."""
    is_after_institution = False
    for segment in line.segments:
        if _INSTITUTION.search(segment):
            is_after_institution = True
        elif not is_after_institution or _DEGREE.match(segment) or " in " in segment:
            is_after_institution = False
            yield _DEGREE.sub("", segment).strip()


def _find_credentials(lines: list[_Line], lexicon: TitleLexicon) -> list[HeldJob]:
    """Return the occupations that licences and certificates name, as in "Registered Nurse license"."""
    titles = (_CREDENTIAL.sub("", line.segments[0]) for line in lines if line.segments)
    return [
        HeldJob(title) for title in titles if lexicon.has_role_word(title) and lexicon.is_known_title(title)
    ]


def _iter_sections(text: str) -> Iterator[tuple[str, list[_Line]]]:
    """Yield the kind and the lines of each section. What precedes the first heading is the "opening"."""
    kind = "opening"
    lines: list[_Line] = []
    for raw_line in _join_wrapped_lines(text):
        label, _, content = raw_line.partition(":")
        new_kind = _classify_heading(label)
        if kind == "experience" and new_kind in ("summary", "languages") and has_letters(content):
            raw_line = f"- {content}"  # Such as "Technologies: SQL" under a job.
        elif new_kind:
            yield kind, lines
            kind, lines, raw_line = new_kind, [], content
        line = _parse_line(raw_line.strip())
        if line.segments or line.year:
            lines.append(line)
    yield kind, lines


def _join_wrapped_lines(text: str) -> list[str]:
    """Return the lines of `text`, with each sentence that a page layout broke up on one line."""
    lines = [""]
    for line in map(str.strip, text.splitlines()):
        words = lines[-1][-_WRAP_CONTEXT_LENGTH:].split()
        is_open = len(words) >= _MIN_WRAPPED_WORD_COUNT and not words[-1].endswith((".", ":"))
        if is_open and not _BULLET.match(line) and (line[:2].islower() or words[-1] in _CONNECTIVES):
            lines[-1] += f" {line}"
        else:
            lines.append(line)
    return lines


def _classify_heading(text: str) -> str | None:
    """Return the kind of section that `text` is the heading of, or None."""
    if _BULLET.match(text) and not text.isupper():
        return None
    # Some templates space out the letters of a heading.
    words = re.findall(r"\w+", re.sub(r"(?<=\b\w) (?=\w\b)", "", text.lower()))
    if len(words) > _MAX_HEADING_WORD_COUNT:
        return None
    matches = {kind: known.intersection(words) for kind, known in _read_heading_words().items()}
    if set(words).difference(*matches.values()):
        return None
    if kinds := [kind for kind, matched_words in matches.items() if matched_words and kind != "filler"]:
        return kinds[0]
    if len(words) > 1 and words[0] == "personal":
        return "ignored"
    return "experience" if words[-1:] in (["history"], ["background"]) else None


@cache
def _read_heading_words() -> dict[str, set[str]]:
    rows = (line.split("\t") for line in _HEADING_PATH.read_text("utf-8").splitlines()[1:])
    return {kind: set(words.split()) for kind, words in rows}


def _parse_line(text: str) -> _Line:
    bullet = _BULLET.match(text)
    text = text[bullet.end() :] if bullet else text
    dates = _DATES.search(text)
    # A year in a duty dates no job, unless it starts a range.
    year = YEAR.search(dates[0]) if dates and (dates["end"] or not bullet) else None
    text = _STATE.sub("", _DATES.sub(",", text))
    parts = (part.strip(" -") for part in _SEGMENT_SEPARATOR.split(text))
    text = re.sub(r"(?:[ ,]*,)+", ",", text.replace("\t", ", ")).strip(" ,|.")
    return _Line(text, list(filter(has_letters, parts)), int(year[0]) if year else None, bool(bullet))


def _find_title(line: _Line, lexicon: TitleLexicon) -> str:
    """Return the job title in a line that is written as a label or is a known title, or else ""."""
    for index, segment in enumerate(line.segments):
        is_known = lexicon.is_known_title(segment)
        if lexicon.has_role_word(segment) and (
            line.is_label or (is_known and not index and not line.is_bullet)
        ):
            return segment
    return next((segment for segment in line.segments if line.year and lexicon.is_known_title(segment)), "")


def _collect_entries(
    lines: list[_Line], lexicon: TitleLexicon, is_job_list: bool, has_headings: bool
) -> tuple[list[_Entry], list[_Line]]:
    """Return a section's jobs, and the lines that precede the first.

    Args:
        lines: The section's lines.
        lexicon: Recognises titles.
        is_job_list: Whether a title starts a job even without a date.
        has_headings: Whether the text is laid out as a résumé, in which other labels name employers.
    """
    entries: list[_Entry] = []
    other_lines: list[_Line] = []
    for line, title in zip(lines, _find_line_titles(lines, lexicon, is_job_list, has_headings), strict=True):
        is_header = has_headings or bool(line.year)
        if title and (is_header or title == line.segments[0]):
            remainder = [part for part in line.segments if part != title]
            duties = [part for part in remainder if not is_header or not _parse_line(part).is_label]
            entries.append(_Entry(title, [", ".join(duties)] if duties else []))
        elif not has_headings and (titles := _find_stated_jobs(line.text, lexicon)):
            entries += [_Entry(title, [line.text]) for title in titles]
        elif not entries:
            other_lines.append(line)
        elif not (is_header and line.is_label):
            entries[-1].duties.append(line.text)
    if entries and has_headings and is_job_list:
        other_lines = [line for line in other_lines if not line.is_label]
    return entries, other_lines


def _find_line_titles(
    lines: list[_Line], lexicon: TitleLexicon, is_job_list: bool, has_headings: bool
) -> list[str]:
    """Return the title that each line gives a job, or "". The parameters are as in `_collect_entries`."""
    line_titles = [_find_title(line, lexicon) if is_job_list or line.year else "" for line in lines]
    if is_job_list and has_headings and not any(line_titles):
        # The titles are in a language that the lexicon lacks, and which the coder may know.
        line_titles = [line.segments[0] if line.year and line.segments else "" for line in lines]
    for index in range(1, len(lines) if has_headings else 0):
        pair = line_titles[index - 1 : index + 1]
        if all(pair) and not (lines[index - 1].year and lines[index].year):
            # One of two adjacent titles may be an employer, such as "Smith & Cook".
            is_known = list(map(lexicon.is_known_title, pair))
            if not all(is_known):
                line_titles[index - 1 if is_known[1] else index] = ""
    return line_titles


def _find_stated_jobs(text: str, lexicon: TitleLexicon) -> list[str]:
    """Return the titles in prose such as "I worked as a line cook for six years"."""
    titles = []
    for phrase in _STATED_JOB.findall(text):
        words = re.split(r" (?:for|at|in|with|and|who|from|since|until)\b", phrase)[0].split()
        prefixes = (" ".join(words[:length]) for length in range(len(words), 0, -1))
        titles.append(next(filter(lexicon.has_role_word, prefixes), ""))
    return list(filter(None, titles))
