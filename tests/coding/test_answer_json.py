import json

import numpy as np

from metier import Taxonomy
from metier.coding.answers import AnswerBuilder
from metier.coding.predictions import Predictions
from metier.metrics.calibration import Calibration
from metier.scorers.model_file import Model


def test_json_escapes_titles_and_omits_missing_and_repeated_candidates(tmp_path):
    path = tmp_path / "own.csv"
    path.write_text('code,title,parent\nA,"Café ""staff"" \\ 100%",\nA1,Cooks,A\nB,Pilots,\n', "utf-8")
    taxonomy = Taxonomy.load(path)
    group, cooks, pilots = map(taxonomy.get_node_index, ["A", "A1", "B"])
    builder = AnswerBuilder(Model(taxonomy, Calibration.create_default(2), "static", {}))
    predictions = Predictions(
        status=np.array([0, 0, 5]),
        nodes=np.array([[cooks, pilots, -1], [pilots, cooks, -1], [-1, -1, -1]]),
        confidences=np.array([[0.9999, 0.0001, 0], [1, 0, 0], [0.3, 0.2, 0]]),
        path=np.array([[group, cooks], [pilots, pilots], [-1, -1]]),
        path_confidences=np.array([[1, 0.9999], [1, 1], [0.5, 0.3]]),
    )

    answers = json.loads(builder.build_json(predictions))

    assert [(answer["code"], answer["confidence"]) for answer in answers] == [
        ("A1", 0.9999),
        ("B", 1),
        (None, None),
    ]
    assert [[candidate["confidence"] for candidate in answer["alternatives"]] for answer in answers] == [
        [0.0001],
        [0],
        [],
    ]
    assert [[candidate["title"] for candidate in answer["path"]] for answer in answers] == [
        ['Café "staff" \\ 100%', "Cooks"],
        ["Pilots"],
        [],
    ]
