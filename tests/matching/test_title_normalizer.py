import pytest

from metier.matching.title_normalizer import TitleNormalizer


@pytest.mark.parametrize(
    ("title", "expected"),
    [
        ("URGENT: Plumber needed in Denver (Req #70112)", "plumber"),
        ("Forklift Driver - Night Shift - $21.50/hr!!", "forklift driver"),
        ("Sr. Warehouse Mgr II", "warehouse manager"),
        ("i work as a <b>line&nbsp;cook</b>", "line cook"),
        ("C++ / .NET Developer (m/w/d)", "c++ / .net developer"),
        ("R.N., Oncology", "rn, oncology"),
        ("3D Artist", "3d artist"),
        ("Contract Manager", "contract manager"),
        ("Remote Sensing Technician", "remote sensing technician"),
        ("Long Term Care Nurse", "long term care nurse"),
        ("Senior Care Aide", "senior care aide"),
        ("International Trade Specialist", "international trade specialist"),
        ("Part time barista", "barista"),
        ("Temp", "temp"),
        ("", ""),
    ],
)
def test_noise_is_removed(title, expected):
    other_titles = [
        "Remote Sensing Analyst",
        "Long-Term Care Aide",
        "Senior Care Worker",
        "International Trade Clerk",
    ]
    assert TitleNormalizer(["Baker"], other_titles, english=True).normalize([title]) == [expected]


def test_grades_in_official_titles_are_kept():
    titles = ["Engineer I", "Engineer II", "Senior Engineer", "Engineer 3"]
    assert TitleNormalizer(titles, english=True).normalize(titles) == [title.lower() for title in titles]


def test_other_languages_keep_accents_and_lose_gender_marks():
    titles = ["Bäcker*in (m/w/d)", "Employé(e) de bureau H/F", "Chef d’équipe"]
    assert TitleNormalizer([], english=False).normalize(titles) == [
        "bäcker",
        "employé de bureau",
        "chef d'équipe",
    ]
