import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xlsxwriter

from metier import Crosswalk, MetierError, Taxonomy

SSSOM = """\
#curie_map:
#  old: "https://example.org/old/"
#  new: https://example.org/new/
#license: https://example.org/licence
subject_id\tsubject_label\tpredicate_id\tpredicate_modifier\tobject_id\tobject_label\tmapping_justification
old:01\tBakers\tskos:exactMatch\t\tnew:7\tBread makers\tsemapv:ManualMappingCuration
old:01\tBakers\tskos:exactMatch\tNot\tnew:8\tCooks\tsemapv:ManualMappingCuration
old:02\tChefs\tskos:broadMatch\t\tnew:8\tCooks\tsemapv:ManualMappingCuration
old:03\tLamplighters\tskos:exactMatch\t\tsssom:NoTermFound\t\tsemapv:ManualMappingCuration
"""


def get_pairs(crosswalk):
    return crosswalk.links.select("source_code", "target_code").rows()


@pytest.mark.parametrize(
    "text",
    [
        "isco,soc\n01,7\n02,8\n02,9\n",
        "01,7\n02,8\n02,9\n",
        "Code,Title,Code,Title\n01,Baker,7,Bakers\n02,Chef,8,Chefs\n02,Chef,9,Cooks\n",
        "old,new\n01,7\nold,new\n02,8\n02,9\n",
        "to;from\n7;01\n8;02\n9;02\n",
        'id,old,new,notes\n1,01,7,"moved in 2018"\n2,02,8|9,\n',
        "Our links\n\nSource Code,Source Title,Target Code\n 01 ,Bakers,7\n\n02,Chefs,8\n"
        "02,Chefs,9\n02,Chefs,9\nSource: our own work,,\n",
    ],
)
def test_custom_layouts_give_the_same_links(write_file, text):
    assert get_pairs(Crosswalk.load(write_file(text))) == [("01", "7"), ("02", "8"), ("02", "9")]


@pytest.mark.parametrize("table_type", [pl.DataFrame, pd.DataFrame, pa.table])
def test_a_plain_table_is_a_crosswalk(table_type):
    table = table_type({"source_code": ["01", "02"], "target_code": [7, 8]})
    assert get_pairs(Crosswalk.load(table)) == [("01", "7"), ("02", "8")]


def test_link_sheet_is_detected_unless_there_are_two(tmp_path):
    def load_workbook_pairs(**sheets):
        with xlsxwriter.Workbook(tmp_path / "links.xlsx") as workbook:
            for name, columns in sheets.items():
                pl.DataFrame(columns).write_excel(workbook, name)
        return get_pairs(Crosswalk.load(tmp_path / "links.xlsx"))

    codebook = {"Variable": ["old", "new"], "Meaning": ["The code before", "The code after"]}
    links = {"old": ["01"], "new": ["7"]}
    assert load_workbook_pairs(Codebook=codebook, Links=links) == [("01", "7")]
    with pytest.raises(MetierError, match=r"several sheets.*North, South"):
        load_workbook_pairs(North=links, South={"old": ["02"], "new": ["8"]})


def test_title_columns_are_assigned_by_name(write_file):
    links = Crosswalk.load(write_file("new name,old name,old,new\nCooks,Chefs,1,2\n")).links
    assert links.select("source_title", "target_title").row(0) == ("Chefs", "Cooks")


def test_three_columns_of_codes_need_a_choice(write_file):
    path = write_file("a,b,c\n1,2,3\n")
    with pytest.raises(MetierError, match=r"(?s)a, b, c.*--from"):
        Crosswalk.load(path)
    assert get_pairs(Crosswalk.load(path, columns=[("c", "a")])) == [("3", "1")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("from,to\n,8\n1,7\n", "row 2.*as above"),
        ("from,to\n1,7\n\n,8\n", "row 4.*as above"),
        ("from,to\n1,6\n1,7\n,8\n", "row 4.*as above"),
        ("from,to\n" + "".join(f"A{n},X{n}\n" for n in range(10)) + ",Y1\n,Y2\n,Y3\n", "row 12, 13, 14"),
        ("from,to,weight\n1,7,half\n", 'row 2: "half"'),
        ("from,to,weight\n1,7,-1\n", "row 2.*negative"),
        ("from,to\n", "crosswalk.csv has no rows"),
        ("from,to,weight,weight\n1,7,1,2\n", 'several columns "weight"'),
        ("source_code,target_code,target_code\n1,7,8\n", 'several columns "target_code"'),
        ("from,to,weight\n1,7,0.5\n1,8,\n", "no weight in row 3"),
        ("from,to\n1,15-1252\n2,29-1141\n3,Nov-21\n", "Nov-21.*date"),
        ("from,to\n1,15-1252\n2,29-1141\n3,1999-02-03\n", "1999-02-03.*date"),
    ],
)
def test_invalid_crosswalk_is_rejected_with_the_cause(write_file, text, message):
    with pytest.raises(MetierError, match=message):
        Crosswalk.load(write_file(text))


def test_the_crosswalks_own_codes_are_repaired(write_file):
    crosswalk = Crosswalk.load(write_file("isco,soc\n110,55-1011\n1221,2021-11-01\n2512,15-1252\n"))
    assert crosswalk.convert(["0110", "1221"])["converted_code"].to_list() == ["55-1011", "11-2021"]


def test_sssom_prefixes_and_negations_are_read(write_file):
    crosswalk = Crosswalk.load(write_file(SSSOM, "links.sssom.tsv"))
    converted = crosswalk.convert(["01", "old:02", "https://example.org/old/02", "03"])
    assert converted["converted_code"].to_list() == ["7", "8", "8", None]
    assert converted["converted_relation"].to_list() == ["exact", "broad", "broad", None]
    assert crosswalk.reverse().convert("8")["converted_relation"][0] == "narrow"


def test_ranked_links_are_ambiguous_unless_filtered():
    ranked = pl.DataFrame(
        {
            "source_code": "a",
            "target_code": ["y", "x"],
            "rank": [1, 2],
            "confidence": [0.6, 0.2],
            "relation": ["exact", "close"],
        }
    )
    assert Crosswalk.load(ranked).convert("a")["converted_candidates"][0] == "y|x"
    assert Crosswalk.load(ranked).convert("a", expand=True)["converted_weight"].to_list() == pytest.approx(
        [0.75, 0.25]
    )
    for options in ({"top": 1}, {"relations": ["exactMatch"]}):
        assert Crosswalk.load(ranked, **options).convert("a").select(
            "converted_code", "converted_confidence"
        ).row(0) == ("y", 0.6)
    with pytest.raises(MetierError, match="close, exact"):
        Crosswalk.load(ranked, relations=["broad"])


def test_taxonomy_replaces_uris_and_outdated_codes(write_file):
    nodes = {
        "code": ["2512.1", "2512.2"],
        "title": ["tester", "coder"],
        "uri": ["http://e.org/t", "http://e.org/c"],
    }
    esco = Taxonomy.build(
        name="esco",
        release="2",
        language="en",
        levels=["job"],
        nodes=pl.DataFrame(nodes).with_columns(level=pl.lit("job")),
    )
    by_uri = write_file("ours,uri\nq,http://e.org/t\n")
    converted = Crosswalk.load(by_uri, taxonomy=esco).convert("q")
    assert converted.select("converted_code", "converted_uri").row(0) == ("2512.1", "http://e.org/t")
    with pytest.raises(MetierError, match="`source_taxonomy`"):
        Crosswalk.load(by_uri, reverse=True).convert("2512.1")
    outdated = write_file("esco code,esco title,our code\n2512.1,coder,k\n")
    assert get_pairs(Crosswalk.load(outdated, source_taxonomy=esco)) == [("2512.2", "k")]


@pytest.mark.parametrize(
    ("name", "link_count", "source", "target"),
    [
        ("crosswalks/soc_2010_to_2018_crosswalk.xlsx", 900, "15-1131", "15-1251"),
        ("crosswalks/2010_to_2018_SOC_Crosswalk.xlsx", 1170, "15-1131.00", "15-1251"),
        ("crosswalks/2010_to_2019_Crosswalk.xlsx", 1164, "15-1131.00", "15-1251.00"),
        ("crosswalks/2019_to_SOC_Crosswalk.xlsx", 1016, "15-1211.01", "15-1211"),
        ("crosswalks/2018-occupation-code-list-and-crosswalk.xlsx", 568, "0010", "11-1011"),
        ("crosswalks/ISCO_SOC_Crosswalk.xls", 1125, "0110", "55-1011"),
        ("crosswalks/ESCO_to_ONET-SOC.csv", 8627, "0110.10", "33-1011.00"),
        ("crosswalks/ONET_(Occupations)_0_updated.csv.gz", 4253, "11-1031.00", "/isco/C1111"),
        ("crosswalks/esco_onet_crosswalk_Nov2020.csv", 1680, "/occupation/6cee3765", "11-1011.00"),
        ("istat_cp/IT_mapping_23.04.2021.csv.gz", 3240, "/occupation/404a50e9", "1.1.1.1.0"),
    ],
)
def test_every_publishers_crosswalk_works_both_ways(data_directory, name, link_count, source, target):
    crosswalk = Crosswalk.load(data_directory / "taxonomies" / name)
    assert len(get_pairs(crosswalk)) == link_count
    assert any(source in start and target in end for start, end in get_pairs(crosswalk))
    for direction in (crosswalk, crosswalk.reverse()):
        expanded = direction.convert(direction.links["source_code"].unique(), expand=True)
        assert set(expanded.select("code", "converted_code").rows()) >= set(get_pairs(direction))
        assert expanded["converted_weight"].sum() == pytest.approx(direction.links["source_code"].n_unique())


def test_the_commissions_relations_are_read_as_skos_means_them(data_directory):
    links = Crosswalk.load(data_directory / "taxonomies/crosswalks/ONET_(Occupations)_0_updated.csv.gz").links
    assert (
        links.filter(source_code="15-1299.08", target_title="cloud engineer")["relation"].item() == "narrow"
    )


def test_census_codes_move_between_releases(data_directory):
    path = data_directory / "taxonomies/crosswalks/2018-occupation-code-list-and-crosswalk.xlsx"
    crosswalk = Crosswalk.load(path, columns=[("2010 Census Code", "2018 Census Code")])
    assert crosswalk.links["source_code"].n_unique() == 540
    assert crosswalk.links["target_code"].n_unique() == 570
    converted = crosswalk.convert([50, 3860, 10])
    assert converted.select("converted_code", "converted_candidates").rows() == [
        (None, "0051|0052"),
        ("3870", None),
        ("0010", None),
    ]


def test_isco_chains_to_soc_2018_through_soc_2010(data_directory):
    directory = data_directory / "taxonomies/crosswalks"
    files = [directory / "ISCO_SOC_Crosswalk.xls", directory / "soc_2010_to_2018_crosswalk.xlsx"]
    converted = Crosswalk.load(*files).convert(["2512", "2512.4", "1400", "211"])
    assert converted["converted_candidates"][:2].to_list() == ["15-1252|15-1253"] * 2
    assert "11-9081" in converted["converted_candidates"][2]
    assert "19-2012" in converted["converted_candidates"][3]
    for order in (files, files[::-1]):
        assert Crosswalk.load(*order, reverse=True, level=2).convert("15-1252")["converted_code"][0] == "25"
