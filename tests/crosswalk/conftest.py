import pytest

from metier import Crosswalk

LINKS = """\
old_code,old_title,new_code,new_title
A1,Bakers,X1,Bread makers
A2,Cooks and waiters,X2,Cooks
A2,Cooks and waiters,X3,Waiters
A3,Chefs,X2,Cooks
A4,Lamplighters,,
"""


@pytest.fixture
def write_file(tmp_path):
    def write_text(text, name="crosswalk.csv"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write_text


@pytest.fixture
def links_file(write_file):
    return write_file(LINKS, "links.csv")


@pytest.fixture
def crosswalk(links_file):
    return Crosswalk.load(links_file)


@pytest.fixture
def soc_file(write_file):
    """A few codes that changed between two releases of SOC, and a few that did not."""
    pairs = ["11-2021,11-2021", "29-1141,29-1141", "15-1131,15-1251", "15-1132,15-1252", "15-1132,15-1253"]
    pairs += ["29-1069,29-1212", "29-1069,29-1213", "15-1199,15-1299", "15-1199,13-1082"]
    return write_file("\n".join(["2010 SOC Code,2018 SOC Code", *pairs, ""]), "soc.csv")
