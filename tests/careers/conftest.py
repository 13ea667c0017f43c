import numpy as np
import polars as pl
import pytest

from metier import Careers, Taxonomy

FIELDS = "ABCDEF"
JOBS_PER_FIELD = 12


@pytest.fixture(scope="session")
def taxonomy():
    """Six fields of twelve jobs. In a field, each job shares activities with the next, and pays less."""
    rng = np.random.default_rng(0)
    nodes, relations = [], []
    for field in FIELDS:
        nodes.append({"code": field, "title": f"Field {field}", "level": "field"})
        for step in range(JOBS_PER_FIELD):
            code = f"{field}{step:02}"
            node = {"code": code, "title": f"Job {code}", "parent": field, "level": "job"}
            nodes.append(node | {"median_wage": 30_000 + 2000 * step, "employment": 1000})
            relations.append((code, "job_zone", f"zone:{1 + step // 3}", "Zone", None, 1 + step // 3))
            for subject in FIELDS:
                level = (3 + step / 3 if subject == field else 1) + rng.random() / 10
                relations.append((code, "knowledge", f"k{subject}", f"Subject {subject}", 4, level))
            for duty in range(step, step + 3):
                task = f"task:{code}:{duty}"
                relations.append((code, "task", task, "Work", None, None))
                relations.append(
                    (task, "task_activity", f"a{field}{duty}", f"Duty {field}{duty}", None, None)
                )
            for other in (other for other in range(JOBS_PER_FIELD) if 0 < abs(other - step) <= 2):
                relations.append((code, "related_occupation", f"{field}{other:02}", None, None, None))
    nodes.append({"code": "A99", "title": "Others in A", "parent": "A", "level": "job"})
    columns = ["source", "relation", "target", "label", "importance", "level"]
    return Taxonomy.build(
        name="trades",
        release="1",
        language="en",
        levels=("field", "job"),
        nodes=pl.DataFrame(nodes),
        relations=pl.DataFrame(relations, columns, orient="row", infer_schema_length=None, strict=False),
    )


@pytest.fixture(scope="session")
def careers(taxonomy):
    return Careers.train(taxonomy, preset=None)


@pytest.fixture(scope="session")
def soc_careers():
    return Careers.load(taxonomy="soc")


@pytest.fixture(scope="session")
def pairs(taxonomy):
    related = taxonomy.relations.filter(relation="related_occupation").select("source", "target")
    splits = np.random.default_rng(1).choice(["train"] * 4 + ["validation", "test"], related.height)
    return related.with_columns(split=splits)


@pytest.fixture(scope="session")
def transitions():
    """Everybody moves to the next job of their field, or, three times as often, to F11."""
    rows = [
        (f"{field}{step:02}", destination, count)
        for field in FIELDS[:-1]
        for step in range(JOBS_PER_FIELD - 1)
        for destination, count in ((f"{field}{step + 1:02}", 10), ("F11", 30))
    ]
    return pl.DataFrame(rows, ["origin", "destination", "moves"], orient="row")
