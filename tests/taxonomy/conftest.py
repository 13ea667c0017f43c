"""Small synthetic releases, in each publisher's layout."""

import csv
import re
import zipfile

import openpyxl
import pytest

from metier import Taxonomy

CODE_COLUMN = "O*NET-SOC Code"
BAKER = "51-3011.00"
COOK = "35-2014.00"
CHEF = "35-1011.00"
ISCO_GROUPS = [
    ("0", "Armed forces"), ("01", "Officers"), ("011", "Officers"), ("0110", "Officers"),
    ("7", "Crafts"), ("75", "Food crafts"), ("751", "Food makers"), ("7512", "Bakers"),
]  # fmt: skip
ESCO_URI = "http://example.org/esco/"


def write_csv(path, rows):
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file).writerows(rows)


def write_workbook(path, sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(path)


def build_onet_tables(is_new_layout):
    rating = (CODE_COLUMN, "Element ID", "Element Name", "Scale ID", "Data Value")
    basic = [(BAKER, "2.A.1.a", "Reading", "IM", "3.5"), (BAKER, "2.A.1.a", "Reading", "LV", "2.25")]
    other = [(BAKER, "2.B.1.a", "Teamwork", "IM", "3"), (BAKER, "2.B.1.a", "Teamwork", "LV", "4")]
    activity = "DWA Element ID" if is_new_layout else "DWA ID"
    tables = {
        "Occupation Data": [
            (CODE_COLUMN, "Title", "Description"),
            (BAKER, "Bakers", 'Bake 9" pies.'),
            (COOK, "Cooks", "Cook meals."), (CHEF, "Chefs", "Lead cooks."),
        ],
        "Job Titles" if is_new_layout else "Alternate Titles": [
            (CODE_COLUMN, "Job Title" if is_new_layout else "Alternate Title", "Short Title"),
            (BAKER, "Dough Mixer", None), (CHEF, "Chef de Cuisine (CDC)", "CDC"),
        ],
        "Sample of Reported Titles": [(CODE_COLUMN, "Reported Job Title"), (BAKER, "Bread Baker")],
        "Task Statements": [(CODE_COLUMN, "Task ID", "Task"), (BAKER, "2", "Knead dough.")],
        "Tasks to DWAs": [(CODE_COLUMN, "Task ID", activity), (BAKER, "2", "4.A.1.D01")],
        "GWAs to IWAs to DWAs" if is_new_layout else "DWA Reference": [
            (activity, "DWA Element Name" if is_new_layout else "DWA Title"), ("4.A.1.D01", "Prepare food."),
        ],
        "Job Zones": [(CODE_COLUMN, "Job Zone"), (BAKER, "2")],
        "Related Occupations": [(CODE_COLUMN, f"Related {CODE_COLUMN}", "Index"), (BAKER, COOK, "1")],
        "Software Skills" if is_new_layout else "Technology Skills": [
            (CODE_COLUMN, "Workplace Example" if is_new_layout else "Example"), (BAKER, "OvenTimer"),
        ],
        "Work Activities": [
            rating, (BAKER, "4.A.3", "Lifting", "IM", "4"), (BAKER, "4.A.3", "Lifting", "LV", "5"),
        ],
    }  # fmt: skip
    if is_new_layout:
        return tables | {"Essential Skills": [rating, *basic], "Transferable Skills": [rating, *other]}
    return tables | {"Skills": [rating, *basic, *other]}


def write_onet_text(directory, is_new_layout=False):
    for name, rows in build_onet_tables(is_new_layout).items():
        lines = ("\t".join(cell or "n/a" for cell in row) + "\r\n" for row in rows)
        (directory / f"{name}.txt").write_bytes("".join(lines).encode())


def write_onet_excel(directory):
    for name, rows in build_onet_tables(is_new_layout=False).items():
        write_workbook(directory / f"{name}.xlsx", {name: rows})


def write_onet_csv(directory):
    for name, rows in build_onet_tables(is_new_layout=True).items():
        write_csv(directory / f"{name.lower().replace(' ', '_')}.csv", rows)


TURTLE = f"""@prefix : <https://www.onetcenter.org/rdf/schema/onet/> . @prefix r: <http://example.org/> .
r:baker :onetSOCCode "{BAKER}"; :title "Bakers"; :description "Bake 9\\" pies.";
  :hasJobTitle r:t1; :hasReportedTitle r:t3; :hasTask r:task; :hasSoftware r:s1;
  :hasRelatedOccupation r:link; :hasRating r:r1, r:r2, r:r3, r:r4, r:r5, r:r6, r:r7, r:r8 .
r:cook :onetSOCCode "{COOK}"; :title "Cooks"; :description "Cook meals." .
r:chef :onetSOCCode "{CHEF}"; :title "Chefs"; :description "Lead cooks."; :hasJobTitle r:t2 .
r:t1 :jobTitle "Dough Mixer" . r:t2 :jobTitle "Chef de Cuisine (CDC)"; :shortTitle "CDC" .
r:t3 :reportedJobTitle "Bread Baker" . r:s1 :refersTo r:s2 . r:s2 :workplaceExample "OvenTimer" .
r:task :taskID 2; :task "Knead dough."; :hasDWA r:d . r:d :refersTo r:dwa .
r:link :relatedIndex 1; :refersTo r:cook . r:zone :jobZone 2 . r:r7 :refersTo r:zone .
r:im :scaleID "IM" . r:lv :scaleID "LV" .
r:dwa :elementID "4.A.1.D01"; :elementName "Prepare food." .
r:e1 :elementID "2.A.1.a"; :elementName "Reading" . r:e2 :elementID "2.B.1.a"; :elementName "Teamwork" .
r:e3 :elementID "4.A.3"; :elementName "Lifting" . r:e4 :elementID "1.D.1"; :elementName "Patience" .
r:r1 :dataValue 3.5; :refersTo r:e1, r:im . r:r2 :dataValue 2.25; :refersTo r:lv, r:e1 .
r:r3 :dataValue 3; :refersTo r:e2, r:im . r:r4 :dataValue 4; :refersTo r:e2, r:lv .
r:r5 :dataValue 4; :refersTo r:e3, r:im . r:r6 :dataValue 5; :refersTo r:e3, r:lv .
r:r8 :dataValue 1; :refersTo r:e4, r:im .
"""


def write_onet_rdf(directory, extension):
    import pyoxigraph as rdf

    files = {}
    for triple in rdf.parse(TURTLE, rdf.RdfFormat.TURTLE):
        name = "SkillsRating" if re.search(r"/r\d$", triple.subject.value) else "Occupation"
        files.setdefault(name, []).append(triple)
    for name, triples in files.items():
        rdf.serialize(triples, directory / f"{name}.{extension}")


def write_esco(directory):
    labels = {
        "en": [("baker", "bread maker\noven hand"), ("pastry maker", ""), ("old name", "")],
        "de": [("Bäcker/Bäckerin", "Brotbäcker/in"), ("Konditor/Konditorin", ""), ("alt", "")],
    }
    for language, (baker, pastry, old) in labels.items():
        rows = [
            ("conceptUri", "preferredLabel", "altLabels", "modifiedDate", "description", "code"),
            (ESCO_URI + "baker", *baker, "2024-01-01", "Bakes.\nDaily.", "7512.1"),
            (ESCO_URI + "pastry", *pastry, "2024-01-01", "Makes cakes.", "7512.1.10"),
            (ESCO_URI + "pastry", *old, "2020-01-01", "", "7512.1.10"),
        ]
        write_csv(directory / f"occupations_{language}.csv", rows)
        groups = [
            (f"{ESCO_URI}isco/C{code}", code, title * (language == "en"), "") for code, title in ISCO_GROUPS
        ]
        write_csv(
            directory / f"ISCOGroups_{language}.csv",
            [("conceptUri", "code", "preferredLabel", "description"), *groups],
        )
    links = [
        (ESCO_URI + "baker", "essential", "skill", ESCO_URI + "knead"),
        (ESCO_URI + "baker", "optional", "skill", ESCO_URI + "sell"),
    ]
    write_csv(
        directory / "occupationSkillRelations_en.csv",
        [("occupationUri", "relationType", "skillType", "skillUri"), *links],
    )
    write_csv(
        directory / "skills_en.csv",
        [("conceptUri", "preferredLabel"), (ESCO_URI + "knead", "knead"), (ESCO_URI + "sell", "sell")],
    )


def write_isco(directory):
    header = ("Level", "ISCO 08 Code", "Title EN", "Definition", "Tasks include", "Included occupations")
    lists = ("Tasks include -\n(a) mixing;\n(b) baking.", "Examples:\n- Baker\n- Pastry-cook")
    rows = [
        (len(code), code, title, "Text.", *(lists if code == "7512" else ())) for code, title in ISCO_GROUPS
    ]
    write_workbook(
        directory / "ISCO-08 EN Structure and definitions.xlsx", {"ISCO": [header, *rows], "Empty": []}
    )
    index = [
        ("ISCO-08", "ISCO-88", "English title"),
        (7512, 1, "Maker, pastry"),
        (110, 1, "Admiral"),
        (7, 1, "n"),
    ]
    write_workbook(directory / "ISCO-08 -88 EN Index.xlsx", {"Index": index})


def write_soc2018(directory):
    preamble = [("A statistics office",), (), ("November",)]
    rows = [
        ("SOC Group", "SOC Code", "SOC Title", "SOC Definition"),
        ("Major", "29-0000", "Health"), ("Minor", "29-1000", "Treating"), ("Broad", "29-1210", "Physicians"),
        ("Detailed", "29-1221", "Pediatricians", "Treat children."),
    ]  # fmt: skip
    write_workbook(directory / "soc_2018_definitions.xlsx", {"SOC": preamble + rows})
    titles = [
        ("2018 SOC Code", "2018 SOC Direct Match Title", "Illustrative Example"),
        ("29-1221", "Baby Doctor", "x"),
    ]
    write_workbook(directory / "soc_2018_direct_match_title_file.xlsx", {"Titles": preamble + titles})


def write_uksoc(directory):
    header = [f"SOC\n2020 {level} Group" for level in ("Major", "Sub-Major", "Minor", "Unit")]
    rows = [[*header, "SOC\n2020 \nGroup Title", "Group  Description", "Tasks", "Related Job Titles"]]
    for code in ("5", "54", "543", "5432", "5434"):
        cells = [code if depth == len(code) else "<blank>" for depth in range(1, 5)]
        lists = ["~mixes\n\n~bakes", "~Baker\n\n~Confectioner"] if code == "5432" else ["<blank>"] * 2
        rows.append([*cells, f"Food {code}", "<blank>", *lists])
    write_workbook(directory / "soc2020volume1structure.xlsx", {"Descriptions": rows})
    index = [
        ("SOC_2020", "ADD", "IND", "INDEXOCC_-_natural_word_order"),
        ("5432", "nos", None, "Oven hand"), ("5434", "pizza", None, "Oven hand"),
        ("5434", None, "food mfr", "Oven hand"), ("}}}}", None, None, "Ovenman"),
    ]  # fmt: skip
    write_workbook(
        directory / "soc2020volume2thecodingindex.xlsx",
        {"Information": [("Version 12 Of It",)], "Index": index},
    )


def write_noc(directory):
    files = {
        "noc": (
            "Level",
            "classification-structure",
            "Illustrative example(s)",
            "Main duties",
            "bakery foreman/woman",
        ),
        "cnp": (
            "Niveau",
            "structure-classification",
            "Tous les exemples",
            "Fonctions principales",
            "aide/aidante au four",
        ),
    }
    for prefix, (level, name, example, duty, title) in files.items():
        rows = [(depth, "Group", "06320"[:depth], f"Food {depth}", "Text.") for depth in range(1, 6)]
        write_csv(
            directory / f"{prefix}-2021-v1.0-{name}.csv",
            [(level, "Structure", "Code 2021 V1.0", "Title", "Text"), *rows],
        )
        elements = [(example, title), (duty, "They do these:"), (duty, "Bake"), ("Exclusion(s)", "Cooks")]
        rows = [(5, "06320", "Food", *element) for element in elements]
        write_csv(
            directory / f"{prefix}-2021-v1.0-elements.csv", [(level, "Code", "Title", "Type", "Text"), *rows]
        )


def write_cp2021(directory):
    sheets = {
        f"{ordinal}_digit": [
            (f"cod_{depth}", f"nome_{depth}", f"descr_{depth}"),
            ("6.5.1.3.1"[: 2 * depth - (depth != 3)], f"Panettieri {depth}", "Pane."),
        ]
        for depth, ordinal in enumerate(("primo", "secondo", "terzo", "quarto", "quinto"), 1)
    }
    sheets["sesto_digit-Voce prof.le"] = [("Voci",), ("Codice", "Voce"), ("6.5.1.3.1.12", "fornaio")]
    write_workbook(directory / "CP2021.xlsx", sheets)


WRITERS = {
    "onet_text": write_onet_text,
    "onet_new_text": lambda directory: write_onet_text(directory, is_new_layout=True),
    **{
        f"onet_{extension}": lambda directory, e=extension: write_onet_rdf(directory, e)
        for extension in ("nt", "ttl", "rdf", "jsonld")
    },
    **{
        write.__name__.removeprefix("write_"): write
        for write in (
            write_onet_excel,
            write_onet_csv,
            write_esco,
            write_isco,
            write_soc2018,
            write_uksoc,
            write_noc,
            write_cp2021,
        )
    },
}


@pytest.fixture
def write_release(tmp_path):
    """Write a small release, and return the path of its directory or its zip."""

    def write(layout, name=None, *, zipped=False):
        directory = tmp_path / (name or layout)
        directory.mkdir()
        WRITERS[layout](directory)
        if not zipped:
            return directory
        with zipfile.ZipFile(tmp_path / f"{directory.name}.zip", "w") as archive:
            for file in directory.iterdir():
                archive.write(file, f"{directory.name}/{file.name}")
                archive.writestr(f"__MACOSX/{directory.name}/._{file.name}", b"\0")
        return tmp_path / f"{directory.name}.zip"

    return write


@pytest.fixture(params=WRITERS)
def layout(request):
    return request.param


@pytest.fixture
def empty_home(tmp_path, monkeypatch):
    monkeypatch.setenv("METIER_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def load_table(tmp_path):
    """Write `text` to a file, and load it with the options of `Taxonomy.load`."""

    def write_and_load(text, name="own.csv", **options):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return Taxonomy.load(tmp_path / name, **options)

    return write_and_load
