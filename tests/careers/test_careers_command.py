import io
import json
import subprocess
import sys

import polars as pl
import pytest

from metier.careers.formatting import format_moves


def test_moves_work_on_a_fresh_install_and_say_what_onet_adds(run_metier):
    run = run_metier("careers", "moves", "dental assistant", "--top", 3, "--higher-pay", "--taxonomy", "soc")
    moves = pl.read_csv(io.StringIO(run.stdout))
    assert moves.height == 3
    assert moves["median_wage_change"].min() > 0
    assert "31-9091.00" in run.stderr
    assert "come with O*NET" in run.stderr
    assert "suggestions" in run.stderr


def test_a_users_own_table_is_trained_on_observed_moves_and_evaluated(run_metier, tmp_path):
    jobs, moves, model = (tmp_path / name for name in ("jobs.csv", "moves.csv", "model"))
    jobs.write_text("code,title\nB,bread baker\nP,pastry baker\nD,bus driver\nT,truck driver\n")
    moves.write_text("From;To;Count\nB;P;3\nD;T;1,5\n")
    assert run_metier("careers", "train", jobs, "-o", model, "--transitions", moves).returncode == 0
    evaluation = json.loads(
        run_metier("careers", "evaluate", "--model", model, "--transitions", moves, "--json").stdout
    )
    assert evaluation["origins"] == 2
    assert evaluation["moves"]["suggested moves"]["value"] == 1
    overwrite_run = run_metier("careers", "train", jobs, "-o", jobs)
    assert overwrite_run.returncode == 1
    assert "also an input" in overwrite_run.stderr


def test_a_saved_model_answers_without_pytorch_or_scikit_learn(careers, tmp_path):
    careers.save(tmp_path / "model")
    script = (
        "import sys; from metier import Careers;"
        "c = Careers.load(sys.argv[1]); c.moves('A00'), c.links(), c.path('A00', 'A05'), c.evaluate();"
        "assert sys.modules.keys().isdisjoint(['torch', 'sklearn'])"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "model"], check=False).returncode == 0


def test_a_terminal_gets_a_paragraph_for_each_move(careers):
    text = format_moves(careers.moves("A00", top=100, by="likelihood").filter(target_code="A07"), "target")
    assert (
        " 1. Job A07 (A07)\n    Median pay 30,000 to 44,000. Job zone 1 to 3. 1,000 jobs\n    Barrier: 2"
        in text
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["moves", "A00", "--by", "pay"], '--by must be "advice", "likelihood" or "similarity", got "pay"'),
        (["evaluate", "--on", "train"], '--on must be "test" or "validation", got "train"'),
    ],
)
def test_errors_name_the_flag(run_metier, careers, tmp_path, arguments, message):
    careers.save(tmp_path / "model")
    assert message in run_metier("careers", *arguments, "--model", tmp_path / "model").stderr
