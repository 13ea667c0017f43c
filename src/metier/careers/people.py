"""`Person`: what a résumé, a list of skills or a work history says about someone's work."""

import re
from collections.abc import Sequence
from typing import NamedTuple

# Patterns of qualifications, highest first, with their preparation on the scale of job zones. "MA" and "MS"
# alone are also US states, and "master" alone is also a grade of tradesperson.
_QUALIFICATIONS = {
    5: r"master'?s\b|master (?:of|in|degree)\b|^master$|m\.[sa]\.|m[sa] in\b|m\.?(?:sc|ba|sn|sw|ed|ph|eng)\b"
    r"|ph\.? ?d\b|doctor(?:ate|al| of)|juris doctor|j\.?d\b|m\.d\.|pharm\.?d\b|^m[sa]\b",
    4: r"bachelor|b\.?(?:s|a|sc|sn|ba|fa|eng|tech|ed|com)\b|licenciatura|laurea\b",
    3: r"associate(?:'?s\b| of| in| degree|$)|a\.?a\.?s\b|a\.[as]\.|adn\b|vocational|apprenticeship",
    2: r"high school|secondary|ged\b|gcse",
}
_QUALIFICATION_PATTERNS = {
    level: re.compile(rf"\b(?:{pattern})", re.IGNORECASE | re.MULTILINE)
    for level, pattern in _QUALIFICATIONS.items()
}
YEAR = re.compile(r"\b(?:19|20)\d\d\b")


class HeldJob(NamedTuple):
    """One job of a person. A missing field is "", and `code` takes precedence over the text."""

    title: str
    description: str = ""
    code: str = ""


class Person(NamedTuple):
    """A person's work, without personal details.

    Attributes:
        identifier: The value of the output's `person` column.
        jobs: The jobs held, oldest first.
        summary: What belongs to no one job: a headline as the title, and skills and studies as duties.
        education: The highest qualification on the scale of job zones, or 0 if none is stated.
    """

    identifier: str
    jobs: Sequence[HeldJob]
    summary: HeldJob = HeldJob("")
    education: int = 0

    @property
    def text(self) -> str:
        """The summary and the duties, newest first."""
        return "\n".join(job.description for job in (self.summary, *reversed(self.jobs)) if job.description)


def parse_education(text: str) -> int:
    """Return the preparation of the highest qualification that `text` names, or 0."""
    text = text.replace("’", "'")
    return next((level for level, pattern in _QUALIFICATION_PATTERNS.items() if pattern.search(text)), 0)
