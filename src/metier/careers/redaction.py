"""Removal of names, gender, age and contact details from a person's text, before any model reads it.

The patterns are model-written. Labels of fields are in several languages, and prose is English only.
"""

import re
from collections.abc import Callable

_FIELD_LABEL = (
    r"(?:(?:full|first|last|given|family|middle|preferred) )?(?:sur)?name|gender|sex|age|pronouns"
    r"|(?:date|place|year) of birth|birth ?(?:date|day|place)|d\.?o\.?b\.?|born|marital status|nationality"
    r"|citizenship|religion|race|ethnicity|address|e-?mail|(?:tele)?phone"
    r"|vorname|geschlecht|alter|geburtsdatum|familienstand|nom|prénom|sexe|âge|date de naissance|nombre|sexo"
    r"|edad|fecha de nacimiento|nome|sesso|età|data di nascita|idade|naam|geslacht|leeftijd|geboortedatum"
)
_CONTACT = (
    r"(?<!\S)[^\s@]++@\S+|(?:https?://|www\.|linkedin\.com|github\.com)\S+|\(?\d{3}\)?[ .-]\d{3}[ .-]\d{4}"
)
_GENDER = r"(?:fe)?male|(?:wo)?man|lady|gentleman|girl|boy|guy|non-?binary|trans(?:gender)?"
_PRONOUN = r"s?he|hi[ms]|hers?|the(?:y|m|irs?)|(?:him|her)self|themselves"
_AGE_ADJECTIVE = r"young|youthful|middle[- ]aged|mature|older"
_NUMBER = r"\d\d|(?:twen|thir|for|fif|six|seven)ty(?:-\w+)?|\w{3,5}teen"
_PERSONAL_DETAIL = re.compile(
    "|".join(
        [
            # In a Word table, a label's value is on the next line.
            rf"^[ \t]*(?:{_FIELD_LABEL})[ \t]*:?[ \t]*\n\s*.*",
            rf"(?<![^\n,;|.•(]) ?(?:{_FIELD_LABEL}) ?[:=\t]\s*(?:[^\n,;|•.]|\.(?! ))*",
            r"^(?:sincerely|(?:kind |best )?regards|yours \w+),?\s*\n.*",
            _CONTACT,
            rf"\b(?:{_NUMBER})[- ](?:(?:years?|yrs?)[- ](?:old|of age)|y/?o)\b",
            rf"\b(?:at )?(?:the )?(?:aged?|age of) (?:{_NUMBER})\b",
            r"\bin (?:my|his|her|their) (?:early |mid.?|late )?(?:\d0'?s|\w+ties)\b",
            r"\b(?:born|d\.?o\.?b\.?|date of birth) [\w ,./-]{0,20}?(?:19|20)\d\d\b",
            r"\b(?:married |single )?(?:mother|father|mom|mum|dad) of \w+(?: children| kids)?",
            rf"\b(?:{_AGE_ADJECTIVE}),? (?=(?:{_GENDER}|professional|worker|person|graduate|and)\b)",
            rf"\b(?:{_GENDER})\b(?![-'’]\w)",
            rf"\b(?:{_PRONOUN})(?:/(?:{_PRONOUN}))*\b",
            r"\b(?-i:(?:Mrs?|Ms|Mx|Miss|Dr)\b\.? (?!Office|Word|Excel)[A-Z][\w'’-]+(?: [A-Z][\w'’-]+)?)",
        ]
    ),
    re.IGNORECASE | re.MULTILINE,
)
_HONORIFIC = re.compile(r"\A\W*(?:Mrs?|Ms|Mx|Miss|Dr)\b\.? (?!Office|Word|Excel)")
# Each gendered job title gets one form. Coders know the masculine or neutral one best.
_TITLE_FORMS = {
    "waitress": "waiter",
    "hostess": "host",
    "actress": "actor",
    "stewardess": "steward",
    "headmistress": "headmaster",
    "manageress": "manager",
    "masseuse": "masseur",
    "barmaid": "barman",
    "landlady": "landlord",
    "woman": "man",
}
_GENDERED_TITLE = re.compile("|".join(_TITLE_FORMS), re.IGNORECASE)
_NAME_WORD = r"[^\W\d_a-z][\w'’.-]*"
_NAME = rf"{_NAME_WORD}(?: (?:(?:d[aeio]|del|der|la|v[ao]n|bint?|al|el) )*{_NAME_WORD}){{0,4}}"
_LEADING_NAME = re.compile(
    rf"\W*(?:(?i:r[eé]sum[eé]|curriculum vitae|cv|lebenslauf)\b(?: of| for)?\W*)?"
    rf"({_NAME}|[a-z]+ [a-z]+(?=\n[^\n]*@))(?= *(?:[\n\t,|•·:(–—]|- |$)| (?:is|has|was|works|worked)\b| \S+@)"
)
_INTRODUCTION = re.compile(rf"\b(?:(?i:my name is|name ?:)|I am|I['’]m) ({_NAME})")
_NAME_LINE = re.compile(rf"^({_NAME_WORD} {_NAME})$", re.MULTILINE)
_EMAIL_USER = re.compile(r"(?<!\S)([^\s@]++)@")
_MAX_NAME_COUNT = 5
_SPACES = re.compile(r"[^\S\n\t]+")


def redact_details(text: str) -> str:
    """Return `text` without gender, age, contact details and names that have a label or an honorific."""
    text = _PERSONAL_DETAIL.sub("", _SPACES.sub(" ", text))
    text = _GENDERED_TITLE.sub(_replace_gendered_title, text)
    # The article must not reveal what was removed after it, as in "an 18-year-old".
    return _SPACES.sub(" ", re.sub(r"\b([Aa])n\b", r"\1", text))


def redact_resume(text: str, select_name: Callable[[str], str]) -> str:
    """Return the result of `redact_details`, without the name of the résumé's author.

    Args:
        text: The résumé, with stripped lines.
        select_name: Returns the part of a capitalised phrase that is a name, or "" if it is about work.
    """
    text = _HONORIFIC.sub("", _SPACES.sub(" ", text))
    leading_name = _LEADING_NAME.match(text)
    phrases = [leading_name[1]] if leading_name else []
    phrases += _INTRODUCTION.findall(text)
    # In a layout with columns, the name need not come first.
    email_users = " ".join(_EMAIL_USER.findall(text)).lower()
    phrases += [line for line in _NAME_LINE.findall(text) if line.split()[-1].lower() in email_users]
    text = redact_details(text)
    # A phrase may run on into the next sentence, as in "Sam Lee. I".
    names = filter(None, (select_name(phrase.partition(". I")[0].rstrip(".")) for phrase in phrases))
    for name in list(dict.fromkeys(names))[:_MAX_NAME_COUNT]:
        text = re.sub(rf"(?<!\w){re.escape(name)}(?:['’]s)?(?!\w)", "", text, flags=re.IGNORECASE)
        # A surname may also be a job title, so only the given name is removed where it stands alone.
        given_name = re.escape(name.split()[0].title())
        text = re.sub(rf"\b{given_name}(?:['’]s\b|(?= (?:can|[a-z]+(?:ed|s))\b))", "", text)
    return _SPACES.sub(" ", text)


def _replace_gendered_title(match: re.Match[str]) -> str:
    form = _TITLE_FORMS[match[0].lower()]
    return form.upper() if match[0].isupper() else form.title() if match[0].istitle() else form
