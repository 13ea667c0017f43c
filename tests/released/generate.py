"""Write format_1/ and its expected answers. Run it only with the release that README.md names."""

import json
import os
import re
import shutil
import string
import subprocess
import sys
import time
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
import requests
import torch
import transformers

import metier
from metier.matching import matcher
from metier.text.sentences import SentenceEncoder
from metier.training.distillation import fitting, lessons

OUTPUT_DIRECTORY = Path(__file__).parent / "format_1"
OCCUPATIONS = {
    "11": ("nurse", "patients"),
    "12": ("dentist", "teeth"),
    "21": ("welder", "steel"),
    "22": ("plumber", "pipes"),
}
MODIFIERS = ["senior", "junior", "head", "night", "trainee", "relief"]
REGIONS = ["north", "south", "east", "west", "town"]
JOBS = [
    ("nurse", None),
    ("senior dentist", None),
    ("night welder", "north steel"),
    ("plumber", "south teeth"),
    ("", "west pipes"),
]
TAXONOMY = """code,title,parent,description,other titles
1,Care,,,
11,Nurse,1,Gives medicine to patients.,ward manager|RN|head nurse|Director
12,Dentist,1,Drills and fills teeth.,dental surgeon
2,Crafts,,,
21,Welder,2,Joins steel plates.,Schweißer
22,Plumber,2,Fits pipes and boilers.,
"""
OTHER_TAXONOMY = """code,title,description
T1,Nurses,Give nursing care to patients.
T2,Welders,Weld metal parts.
T3,Bus drivers,Drive buses.
"""
SURVEY = "id,title\n001,baker\n002,xkvqz\n003,Qwrtzp!\n004,qwrtzp\n005,zzxqk\n006,vvqxz\n"


def build_postings():
    rows = [
        (f"{modifier} {title}", f"{region} {keyword}", code)
        for (code, (title, keyword)), modifier, region in product(OCCUPATIONS.items(), MODIFIERS, REGIONS)
    ]
    return pl.DataFrame(rows, ["title", "description", "code"], orient="row")


def save_tiny_bert(directory):
    directory.mkdir()
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", ",", *MODIFIERS, *REGIONS]
    tokens += [word for words in OCCUPATIONS.values() for word in words]
    tokens += [prefix + letter for prefix in ("", "##") for letter in string.ascii_lowercase]
    (directory / "vocab.txt").write_text("\n".join(tokens))
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=len(tokens), initializer_range=0.1, **sizes)
    transformers.BertModel(config).save_pretrained(directory)
    return str(directory)


def distill_model():
    # A small reference taxonomy, a small vocabulary and short vectors keep the file small.
    taxonomy = metier.Taxonomy.load("trades.csv")
    matcher.read_builtin = lessons.read_builtin = lambda: taxonomy
    fitting._NEW_TITLES, fitting._ASSISTANTS_TITLES = 300, 10
    fitting.Settings = partial(fitting.Settings, dimension=16)
    SentenceEncoder.whole_words = lambda _: REGIONS
    return metier.train(taxonomy=taxonomy)


def save_models():
    postings = build_postings()
    settings = {"dimension": 16, "epochs": 6, "batch_size": 8, "pretrained": "none", "refit": False}
    static = metier.train(postings, taxonomy="trades.csv", settings=settings)
    # Wrong labels in a fifth of the rows give the calibration something to fit.
    noisy = postings.with_columns(
        code=pl.when(pl.int_range(pl.len()) % 5 == 0).then(pl.col("code").reverse()).otherwise("code")
    )
    settings = {"epochs": 8, "patience": 8, "learning_rate": 0.003, "batch_size": 16, "max_tokens": 16}
    encoder = save_tiny_bert(Path("tiny-bert"))
    coders = {
        "static": static,
        "calibrated": metier.calibrate(noisy, static),
        "transformer": metier.train(postings, levels="1", encoder=encoder, settings=settings),
        "distilled": distill_model(),
    }
    expected = {}
    for name, coder in coders.items():
        path = OUTPUT_DIRECTORY / f"{name}.metier"
        coder.save(path)
        loaded = metier.Coder.load(path)
        jobs = pl.DataFrame(JOBS, ["title", "description"], orient="row")
        expected[name] = {
            "card": loaded.model.card,
            "rows": loaded.code(jobs, top=2, all_levels=True).to_dicts(),
            "embeddings": metier.embed(None, loaded).to_dicts() if name != "distilled" else None,
        }
    return expected


def save_careers():
    nodes, relations = [], []
    for group in "ABCD":
        nodes.append({"code": group, "title": f"Field {group}", "level": "field"})
        for index in range(10):
            code = f"{group}{index}"
            node = {"code": code, "title": f"Job {code}", "parent": group, "level": "job"}
            nodes.append(node | {"median_wage": 30_000 + 2000 * index, "employment": 1000 + 70 * len(nodes)})
            relations.append((code, "job_zone", f"zone:{1 + index // 3}", "Zone", None, 1 + index // 3))
            for subject in "ABCD":
                level = 3 + index / 3 if subject == group else 1 + len(relations) % 7 / 10
                relations.append((code, "knowledge", f"k{subject}", f"Subject {subject}", 4, level))
            for duty in range(index, index + 3):
                task = f"task:{code}:{duty}"
                relations.append((code, "task", task, "Work", None, None))
                relations.append(
                    (task, "task_activity", f"a{group}{duty}", f"Duty {group}{duty}", None, None)
                )
            for other in range(10):
                if 0 < abs(other - index) <= 2:
                    relations.append((code, "related_occupation", f"{group}{other}", None, None, None))
    columns = ["source", "relation", "target", "label", "importance", "level"]
    taxonomy = metier.Taxonomy.build(
        name="fields",
        release="1",
        language="en",
        levels=("field", "job"),
        nodes=pl.DataFrame(nodes),
        relations=pl.DataFrame(relations, columns, orient="row", infer_schema_length=None, strict=False),
    )
    moves = [
        (f"{group}{index}", destination, count)
        for group, index in product("ABC", range(9))
        for destination, count in ((f"{group}{index + 1}", 10), ("D9", 30))
    ]
    transitions = pl.DataFrame(moves, ["origin", "destination", "moves"], orient="row")
    path = OUTPUT_DIRECTORY / "fields.careers"
    metier.Careers.train(taxonomy, epochs=30, entity_size=16).learn(transitions).save(path)
    careers = metier.Careers.load(path)
    columns = ["source_code", "target_code", "score"]
    return {
        "likelihood": careers.moves("A3", top=3)[*columns, "median_wage_change"].to_dicts(),
        "similarity": careers.moves("A3", top=3, by="similarity")[columns].to_dicts(),
        "links": careers.links(top=1).head(3)[columns].to_dicts(),
        "triple_count": careers.graph().height,
        "evaluation": careers.evaluate().to_dict(),
    }


def save_taxonomy():
    metier.Taxonomy.install("trades", "trades.csv")
    shutil.copytree("home/taxonomies", OUTPUT_DIRECTORY / "home" / "taxonomies")
    taxonomy = metier.Taxonomy.load("trades")
    return {
        "attributes": {name: getattr(taxonomy, name) for name in ("name", "release", "language", "levels")},
        "nodes": taxonomy.nodes.to_dicts(),
        "terms": taxonomy.terms.to_dicts(),
    }


def record_reviews(url):
    def call_api(method, route, **options):
        response = requests.request(method, f"{url}api/{route}", timeout=120, **options)
        response.raise_for_status()
        return response

    def upload_file(name, text):
        return call_api("POST", "uploads", params={"name": name}, data=text.encode()).json()["id"]

    def create_review(route, **body):
        review = call_api("POST", route, json=body).json()
        while review["state"] == "working":
            time.sleep(0.2)
            review = call_api("GET", f"reviews/{review['id']}").json()
        assert review["state"] == "ready", review
        return review["id"]

    def save_decision(route, number, version=0, reviewer="Ana", **verdict):
        call_api("PUT", f"{route}/items/{number}", json={"version": version, "reviewer": reviewer, **verdict})

    codes = create_review("code-reviews", upload=upload_file("survey.csv", SURVEY))
    save_decision(f"code-reviews/{codes}", 1, code="51-3011")
    save_decision(f"code-reviews/{codes}", 1, version=1, reviewer="José", code="29-1141")
    save_decision(f"code-reviews/{codes}", 2, no_code="not_working")
    save_decision(f"code-reviews/{codes}", 3, code="15-1252")
    call_api("POST", f"reviews/{codes}/undo", json={"reviewer": "Ana"})
    source, target = upload_file("trades.csv", TAXONOMY), upload_file("other.csv", OTHER_TAXONOMY)
    links = create_review("crosswalk-reviews", source=source, target=target, top=2)
    save_decision(f"crosswalk-reviews/{links}", 1, links={"T1": "exact", "T3": "no"})
    save_decision(f"crosswalk-reviews/{links}", 2, no_match=True)
    save_decision(f"crosswalk-reviews/{links}", 3, links={"T2": "yes"})

    routes = [f"crosswalk-reviews/{links}/coverage"]
    for review in (codes, links):
        routes += [f"reviews/{review}", f"reviews/{review}/history"]
        routes += [f"reviews/{review}/items/{number}" for number in (1, 2, 3, 4)]
    downloads = [f"code-reviews/{codes}/downloads/{name}" for name in ("coded", "overrides", "training")]
    downloads.append(f"crosswalk-reviews/{links}/download")
    return {
        "ids": {"codes": codes, "crosswalk": links},
        "responses": {route: call_api("GET", route).json() for route in routes},
        "downloads": {
            route: call_api("GET", route, params={"format": "csv"}).content.decode() for route in downloads
        },
    }


def save_reviews():
    command = [sys.executable, "-m", "metier", "serve", "--port", "0", "--data", "serve"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            expected = record_reviews(re.search(r"http://\S+", server.stderr.readline())[0])
        finally:
            server.terminate()
    shutil.copytree("serve", OUTPUT_DIRECTORY / "serve")
    return expected


def main():
    OUTPUT_DIRECTORY.mkdir()
    with TemporaryDirectory() as directory:
        os.chdir(directory)
        os.environ["METIER_HOME"] = str(Path(directory, "home"))
        Path("trades.csv").write_text(TAXONOMY, "utf-8")
        steps = {
            "careers": save_careers,
            "reviews": save_reviews,
            "models": save_models,
            "taxonomy": save_taxonomy,
        }
        for name, save_files in steps.items():
            text = json.dumps(save_files(), indent=1, ensure_ascii=False)
            (OUTPUT_DIRECTORY / f"{name}.json").write_text(text + "\n", "utf-8")


if __name__ == "__main__":
    main()
