import shutil
import string
import subprocess
import sys
from itertools import product

import numpy as np
import polars as pl
import pytest
import torch
import transformers

from metier import Coder, MetierError, train
from metier.scorers.transformer import InputConfig
from metier.text.jobs import Jobs
from metier.training import checkpoints
from metier.training.config import TrainingConfig
from metier.training.soft_labels import add_teacher_targets
from metier.training.training_set import build_training_set
from metier.training.transformer_encoder import PretrainedTransformer, TransformerEncoder

TRADES = {
    "11": ("nurse", "patients"),
    "12": ("dentist", "teeth"),
    "21": ("welder", "steel"),
    "22": ("plumber", "pipes"),
}
RANKS = ["senior", "junior", "head", "night", "trainee", "relief"]
REGIONS = ["north", "south", "east", "west", "town"]
CPU = torch.device("cpu")
SMALL_SETTINGS = {"epochs": 8, "patience": 8, "learning_rate": 0.003, "batch_size": 16, "max_tokens": 16}


@pytest.fixture(scope="module", autouse=True)
def limit_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="module")
def tiny_encoder_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tiny")
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", ",", *RANKS, *REGIONS]
    tokens += [word for words in TRADES.values() for word in words]
    tokens += [prefix + letter for prefix in ("", "##") for letter in string.ascii_lowercase]
    (directory / "vocab.txt").write_text("\n".join(tokens))
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=len(tokens), initializer_range=0.1, **sizes)
    transformers.BertModel(config).save_pretrained(directory)
    return directory


@pytest.fixture(scope="module")
def postings():
    rows = [
        (f"{rank} {title}", f"<p>{region} {keyword}</p>", code)
        for (code, (title, keyword)), rank, region in product(TRADES.items(), RANKS, REGIONS)
    ]
    return pl.DataFrame(rows, ["title", "description", "code"], orient="row")


@pytest.fixture(scope="module")
def tuned_model_path(tiny_encoder_path, postings, tmp_path_factory):
    """Trained from a copy of the encoder, which is then removed."""
    directory = tmp_path_factory.mktemp("tuned")
    copy = shutil.copytree(tiny_encoder_path, directory / "encoder")
    train(postings, levels="1", encoder=str(copy), settings=SMALL_SETTINGS).save(directory / "tuned.metier")
    shutil.rmtree(copy)
    return directory / "tuned.metier"


@pytest.fixture(scope="module")
def coder(tuned_model_path):
    return Coder.load(tuned_model_path)


@pytest.fixture(scope="module")
def dataset(coder, postings):
    jobs = Jobs(postings["title"].to_list(), postings["description"].to_list())
    return build_training_set(jobs, [[code] for code in postings["code"]], coder.taxonomy, TrainingConfig())


def test_title_or_description_alone_is_coded(coder):
    titles, keywords = zip(*TRADES.values(), strict=True)
    assert coder.model.scorer == "transformer"
    assert [answer.code for answer in coder.code([f"head {title}" for title in titles])] == list(TRADES)
    described = coder.code([""] * 4, description=[f"north {keyword}" for keyword in keywords])
    assert [answer.code for answer in described] == list(TRADES)


def test_coding_imports_neither_pytorch_nor_the_hub(tuned_model_path):
    script = (
        "import sys; sys.modules.update(torch=None, transformers=None, huggingface_hub=None);"
        "from metier import Coder; print(Coder.load(sys.argv[1]).code('night welder').code)"
    )
    result = subprocess.run(
        [sys.executable, "-c", script, tuned_model_path], capture_output=True, text=True, check=False
    )
    assert result.stdout.strip() == "21", result.stderr


def test_a_row_scores_the_same_alone_as_in_a_batch(coder, dataset):
    jobs = Jobs([*dataset.jobs.titles[::7], "x " * 99, ""], [*dataset.jobs.descriptions[::7], "", "\ud800"])
    alone = np.vstack([coder.scorer.score(jobs.slice(row, 1)).logits for row in range(len(jobs))])
    assert np.array_equal(coder.scorer.score(jobs).logits, alone)


def test_unreadable_text_gets_no_code(coder):
    assert [answer.code for answer in coder.code(["护士", "12345", "<br>", ""])] == [None] * 4


def test_the_export_gives_the_vectors_that_training_saw(tiny_encoder_path, dataset):
    encoder = TransformerEncoder(
        PretrainedTransformer.load(str(tiny_encoder_path)), dataset, TrainingConfig(max_tokens=8), CPU
    ).eval()
    jobs = Jobs(["Nurse", "senior welder", "a b c d e f g h i j"], ["", "<b>steel</b>", "pipes"])
    _, scorer = encoder.export_scorer(np.ones((4, 32), np.float32), np.zeros(4, np.float32))
    with torch.no_grad():
        assert np.vecdot(scorer.embed(jobs)[0], encoder.encode_jobs(jobs).cpu().numpy()).min() > 0.999


def test_running_out_of_gpu_memory_names_the_settings(tiny_encoder_path, postings, monkeypatch):
    def raise_out_of_memory(*_):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    monkeypatch.setattr(PretrainedTransformer, "export_artifacts", lambda _: None)
    monkeypatch.setattr(TransformerEncoder, "forward", raise_out_of_memory)
    with pytest.raises(MetierError, match=r"ran out of memory.*`batch_size`.*`device`"):
        train(postings, levels="1", encoder=str(tiny_encoder_path), settings=SMALL_SETTINGS)


def test_a_gpu_is_refused_for_the_static_encoder(postings):
    with pytest.raises(MetierError, match="Only the fine-tuning of a transformer"):
        train(postings, levels="1", device="cuda")


def test_reset_undoes_training(tiny_encoder_path, dataset):
    encoder = TransformerEncoder(
        PretrainedTransformer.load(str(tiny_encoder_path)), dataset, TrainingConfig(), CPU
    ).eval()
    before = encoder(dataset.validation_rows)
    before[:, 0].sum().backward()
    torch.optim.SGD(encoder.get_parameter_groups()[0]["params"], lr=1).step()
    assert not torch.equal(encoder(dataset.validation_rows), before)
    encoder.reset_parameters()
    assert torch.equal(encoder(dataset.validation_rows), before)


def test_only_fields_that_training_had_are_read():
    jobs = Jobs(["Cook", "", ""], ["<p>Soup &amp; bread</p>", "Soup", ""], ["school", "ship", "ship"])
    assert InputConfig(32, True, True).build_texts(jobs) == ["Cook, school. Soup & bread", "ship. Soup", ""]
    assert InputConfig(32, False, False).build_texts(jobs) == ["Cook", "", ""]


def test_interrupted_run_resumes_to_the_same_model(tiny_encoder_path, postings, coder, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "SAVE_INTERVAL_SECONDS", 0)
    options = {
        "levels": "1",
        "encoder": str(tiny_encoder_path),
        "settings": SMALL_SETTINGS,
        "checkpoint": tmp_path / "run",
    }

    def interrupt(stage, fraction):
        if stage == "Training" and fraction > 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(postings, progress=interrupt, **options)
    resumed = train(postings, **options)
    assert resumed.model.card["resumed_after_epoch"] == 4
    assert resumed.model.card["curves"] == coder.model.card["curves"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "no such directory"),
        (lambda directory: (directory / "model.safetensors").unlink(), "needs its model.safetensors"),
        (lambda directory: (directory / "model.safetensors").write_text("broken"), "Cannot fine-tune"),
        (lambda directory: (directory / "vocab.txt").unlink(), "no tokenizer"),
    ],
)
def test_an_unusable_encoder_is_explained(tiny_encoder_path, postings, tmp_path, damage, message):
    damage(directory := shutil.copytree(tiny_encoder_path, tmp_path / "encoder"))
    with pytest.raises(MetierError, match=message):
        train(postings, levels="1", encoder=str(directory))


def test_max_tokens_above_the_position_count_is_rejected(tiny_encoder_path, postings):
    with pytest.raises(MetierError, match="must be at most 512"):
        train(postings, levels="1", encoder=str(tiny_encoder_path), settings={"max_tokens": 600})


@pytest.mark.slow
def test_a_student_learns_from_unlabelled_jobs_what_only_its_teacher_knew(
    run_metier, tuned_model_path, postings, tmp_path
):
    postings.filter(pl.col("code") != "22").write_csv(tmp_path / "labelled.csv")
    postings.drop("code").write_csv(tmp_path / "unlabelled.csv")
    files = [
        "--teacher",
        tuned_model_path,
        "--unlabelled",
        tmp_path / "unlabelled.csv",
        "-o",
        tmp_path / "fast.metier",
    ]
    result = run_metier(
        "train", tmp_path / "labelled.csv", *files, "--set", "batch_size=8", "--set", "pretrained=none"
    )
    assert "with 120 unlabelled jobs" in result.stderr
    student = Coder.load(tmp_path / "fast.metier")
    assert student.model.scorer == "static"
    assert "prior" not in student.model.card
    assert student.code(postings)["occupation_code"].equals(postings["code"], check_names=False)


def test_validation_rows_get_no_soft_labels(coder, dataset):
    targets = add_teacher_targets(coder, dataset, Jobs(["plumber", "护士", "plumber"]), lambda *_: None)
    teacher_weights = targets.soft_labels.sum(axis=1)
    assert targets.dataset.jobs.titles[targets.dataset.training_rows[-1]] == "plumber"
    assert not teacher_weights[dataset.validation_rows].any()
    assert teacher_weights[targets.dataset.training_rows] == pytest.approx(
        [0.5] * len(dataset.training_rows) + [1]
    )


def test_a_teacher_needs_labelled_rows_and_its_own_occupations(coder, postings):
    with pytest.raises(MetierError, match="needs labelled rows"):
        train(teacher=coder)
    with pytest.raises(MetierError, match="other occupations"):
        soc = postings.with_columns(pl.col("code").replace_strict({"11": "29-1141"}, default="47-2152"))
        train(soc, taxonomy="soc", teacher=coder)
