import polars as pl
import pytest

from metier.skills.extractor import SkillExtractor

GROUP_CODES = ["2", "25", "251", "2512", "5", "51", "512", "5120"]
SKILLS = {
    "python": ("Python (computer programming)", "", "Techniques of software development in Python."),
    "team": ("work in teams", "", "Work confidently within a group."),
    "weld": ("operate welding equipment", "use welding gear\nrun a welder", "Melt and join pieces of metal."),
    "menu": ("plan menus", "compose bills of fare", "Organise the dishes that a restaurant serves."),
    "hive": ("keep bees", "manage apiaries", "Look after colonies of honey bees."),
}


@pytest.fixture(scope="session")
def extractor():
    return SkillExtractor.load()


@pytest.fixture(scope="session")
def esco_directory(tmp_path_factory):
    """A release with two occupations and `SKILLS`, of which the last has no occupation."""
    directory = tmp_path_factory.mktemp("esco")
    tables = {
        "occupations_en": {
            "conceptUri": ["o:1", "o:2"],
            "preferredLabel": ["coder", "cook"],
            "code": ["2512.1", "5120.1"],
            "description": ["Codes.", "Cooks."],
        },
        "ISCOGroups_en": {
            "conceptUri": [f"i/C{code}" for code in GROUP_CODES],
            "preferredLabel": GROUP_CODES,
            "description": GROUP_CODES,
        },
        "occupationSkillRelations_en": {
            "occupationUri": ["o:1", "o:1", "o:2", "o:2"],
            "relationType": ["essential", "optional", "optional", "essential"],
            "skillUri": [f"s:{name}" for name in list(SKILLS)[:4]],
        },
        "skills_en": {
            "conceptUri": [f"s:{name}" for name in SKILLS],
            **dict(
                zip(
                    ("preferredLabel", "altLabels", "description"),
                    zip(*SKILLS.values(), strict=True),
                    strict=True,
                )
            ),
        },
    }
    for name, columns in tables.items():
        pl.DataFrame(columns).write_csv(directory / f"{name}.csv")
    return directory
