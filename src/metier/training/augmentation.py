"""Synthetic titles and descriptions, generated from a taxonomy's own text and the word lists."""

import re
from random import Random

import polars as pl

from metier.taxonomy.relations import DUTY_RELATIONS
from metier.taxonomy.taxonomy import Taxonomy
from metier.text.word_lists import read_word_list

_SEPARATORS = (" - ", ", ", " (", " ", " / ")
_MANAGER_WORDS = (
    "director",
    "manager",
    "head",
    "vp",
    "president",
    "supervisor",
    "professor",
    "chief",
    "coordinator",
)
# Each role, and the title that "{role} to the director" means.
_ASSISTANT_MEANINGS = {
    "assistant": "executive assistant",
    "PA": "executive assistant",
    "EA": "executive assistant",
    "personal assistant": "executive assistant",
    "secretary": "secretary",
    "executive assistant": "executive assistant",
    "administrative assistant": "administrative assistant",
    "executive secretary": "executive secretary",
}
_REFERENCE_NUMBER = "x7351"

_QUALIFIER = re.compile(r"(?:, | \()([^()]+)\)?$")
_QUALIFIER_SEPARATORS = (", ", " - ", " (")
# The widths at which payroll systems cut a title.
_FIELD_WIDTHS = (20, 25, 30, 32, 35)

_QUALIFIER_PROBABILITY = 0.2
_TRUNCATION_PROBABILITY = 0.04
_REORDER_PROBABILITY = 0.3
_SENIORITY_PROBABILITY = 0.3
_GRADE_PROBABILITY = 0.15
_TEMPLATE_PROBABILITY = 0.08
_NOISE_PREFIX_PROBABILITY = 0.2
_EMPLOYER_PROBABILITY = 0.12
_NOISE_PHRASE_COUNTS = (0, 0, 1, 1, 2)

# The cumulative probability of each way to recombine a title.
_RECOMBINATION_THRESHOLDS = {
    "replace_modifiers": 0.35,
    "append_modifiers": 0.5,
    "prepend_modifier": 0.65,
    "use_random_modifier": 0.75,
    "append_workplace": 0.8,
    "join_titles": 0.87,
    "delete_word": 1.0,
}

_DUTY_COUNTS = (1, 2, 4, 8, 12)
_WORD_KEEP_PROBABILITY = 0.75
_MAX_RANDOM_WORDS_PER_DUTY = 3


def list_qualifiers(titles: list[str]) -> list[str]:
    """Return the last parts of the `titles` that end in a comma and a phrase, or in a bracket."""
    return [match[1] for match in map(_QUALIFIER.search, titles) if match]


def add_noise(title: str, qualifiers: list[str], rng: Random) -> str:
    """Return `title` as an advert, a payroll or a survey answer might word it, with the same occupation.

    Args:
        title: A job title.
        qualifiers: Departments and specialities that would not change its occupation. It may be empty.
        rng: Source of randomness.
    """

    def sample_line(list_name: str) -> str:
        return rng.choice(read_word_list(list_name))

    if rng.random() < _REORDER_PROBABILITY:
        title = _reorder_title(title, rng)
    if qualifiers and " " in title and rng.random() < _QUALIFIER_PROBABILITY:
        title += rng.choice(_QUALIFIER_SEPARATORS) + rng.choice(qualifiers)
    elif rng.random() < _TRUNCATION_PROBABILITY:
        return title[: rng.choice(_FIELD_WIDTHS)]
    if rng.random() < _SENIORITY_PROBABILITY:
        title = f"{sample_line('seniority.txt')} {title}"
    if rng.random() < _GRADE_PROBABILITY:
        title = f"{title} {sample_line('grades.txt')}"
    if rng.random() < _TEMPLATE_PROBABILITY:
        title = sample_line("frames.txt").replace("{}", title)
    for _ in range(rng.choice(_NOISE_PHRASE_COUNTS)):
        candidates = [sample_line(name) for name in ("advert-noise.txt", "advert-noise.txt", "places.txt")]
        noise = rng.choice([*candidates, _REFERENCE_NUMBER])
        separator = rng.choice(_SEPARATORS)
        is_prefix = rng.random() < _NOISE_PREFIX_PROBABILITY
        title = f"{noise}{separator}{title}" if is_prefix else f"{title}{separator}{noise}"
    if rng.random() < _EMPLOYER_PROBABILITY:
        title += rng.choice((" at ", " at ", ", ")) + sample_line("employers.txt")
    return title


def is_manager_title(title: str) -> bool:
    """Return whether the first or last word of `title` is one such as "director"."""
    words = title.lower().split(" ")
    return words[0] in _MANAGER_WORDS or words[-1] in _MANAGER_WORDS


def build_assistant_title(manager_title: str, rng: Random) -> tuple[str, str]:
    """Return a title such as "PA to the finance director", and the simple title that it means."""
    role = rng.choice(list(_ASSISTANT_MEANINGS))
    preposition = rng.choice(("to", "to the", "for"))
    return f"{role} {preposition} {manager_title}", _ASSISTANT_MEANINGS[role]


def combine_titles(title: str, related_title: str, random_title: str, random_word: str, rng: Random) -> str:
    """Return a new title, whose occupation the teacher must predict.

    Args:
        title: The title to modify.
        related_title: A title from the same group of occupations.
        random_title: Any title.
        random_word: Any word of the vocabulary.
        rng: Source of randomness.
    """
    words = title.split()
    other_words = rng.choice((related_title, related_title, random_title)).split()
    modifiers = other_words[:-1] or other_words
    phrase = " ".join(modifiers)
    sample = rng.random()
    match next(name for name, threshold in _RECOMBINATION_THRESHOLDS.items() if sample < threshold):
        case "replace_modifiers":
            return f"{phrase} {words[-1]}"
        case "append_modifiers":
            return f"{title}, {phrase}"
        case "prepend_modifier":
            return f"{rng.choice(modifiers)} {title}"
        case "use_random_modifier":
            return f"{random_word} {words[-1]}"
        case "append_workplace":
            return f"{title} at {rng.choice((phrase, random_word))}"
        case "join_titles":
            return f"{' '.join(words[:-1] or words)} and {' '.join(other_words)}"
        case _:
            if len(words) > 1:
                del words[rng.randrange(len(words))]
            return " ".join(words)


def list_duty_phrases(taxonomy: Taxonomy) -> list[list[str]]:
    """Return each occupation's keywords, tasks, skills and description sentences."""
    keywords = taxonomy.terms.filter(kind="keyword").select("code", "text")
    relations = taxonomy.relations.filter(pl.col("relation").is_in(DUTY_RELATIONS))
    sentences = taxonomy.nodes.select("code", text=pl.col("description").str.extract_all(r"[^.;\n]{8,}"))
    phrases = pl.concat([keywords, relations.select(code="source", text="label"), sentences.explode("text")])
    phrases_by_code = dict(phrases.drop_nulls().group_by("code").agg("text").iter_rows())
    return [phrases_by_code.get(code, []) for code in taxonomy.nodes["code"].gather(taxonomy.occupations)]


def build_description(
    occupation_phrases: list[str],
    group_phrases: list[str],
    all_phrases: list[str],
    vocabulary_words: list[str],
    rng: Random,
    *,
    is_english: bool,
) -> str:
    """Return a synthetic description: a few of `occupation_phrases`, mixed with distractors.

    Args:
        occupation_phrases: Phrases of the target occupation.
        group_phrases: Phrases of its group of occupations.
        all_phrases: Phrases of every occupation.
        vocabulary_words: Words to add at random.
        rng: Source of randomness.
        is_english: Whether to add English boilerplate.
    """
    duty_count = rng.choice(_DUTY_COUNTS)
    phrases = rng.choices(occupation_phrases, k=duty_count)
    phrases += rng.choices(group_phrases, k=rng.randint(0, duty_count))
    phrases += rng.choices(all_phrases, k=rng.randint(0, duty_count))
    # Word dropout simulates paraphrase.
    phrases = [
        " ".join(word for word in phrase.split() if rng.random() < _WORD_KEEP_PROBABILITY)
        for phrase in phrases
    ]
    phrases += rng.choices(vocabulary_words, k=rng.randint(0, _MAX_RANDOM_WORDS_PER_DUTY * duty_count))
    if is_english:
        phrases += rng.choices(read_word_list("boilerplate.txt"), k=rng.randint(0, duty_count))
    return ", ".join(phrases)


def _reorder_title(title: str, rng: Random) -> str:
    """Convert between "marketing director", "director, marketing" and "director of marketing"."""
    head, preposition, modifier = title.partition(" of ")
    if preposition and head.rpartition(" ")[2] in _MANAGER_WORDS:
        return rng.choice((f"{modifier} {head}", f"{head}, {modifier}"))
    modifier, _, head = title.rpartition(" ")
    if preposition or not modifier:
        return title
    separator = rng.choice((" of ", ", ", " ") if head in _MANAGER_WORDS else (", ", " - "))
    return head + separator + modifier
