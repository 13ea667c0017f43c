import hashlib
import json
import os
import pickle
import shutil
import string
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import onnx
import pytest
import torch
import transformers
from safetensors.numpy import load_file, save_file
from sentence_transformers import SentenceTransformer
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from metier.errors import MetierError
from metier.text.sentences import ENGLISH, SentenceEncoder, artifacts, vocabulary
from metier.text.sentences.export import export_onnx
from metier.text.sentences.hub import download_snapshot
from metier.text.sentences.pooling import PoolingConfig
from metier.text.sentences.quantization import quantize_graph
from metier.text.sentences.runtime import OnnxTransformer

WORDS = ["nurse", "driver", "senior", "bus", "head", "chef", "job"]
LETTERS = string.ascii_lowercase + "яд"
TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *LETTERS, *(f"##{c}" for c in LETTERS), *WORDS]
TOKENS += [f"[unused{number}]" for number in range(10_000)]
TITLES = [f"{rank} {word}" for rank in ("", "Senior", "head of", "a", "b") for word in (*WORDS, "vet", "Spy")]
TEXTS = [*TITLES, "", "护士", "bus driver " * 100]


def write_json(path, settings):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(settings))


def update_json(path, **settings):
    write_json(path, json.loads(path.read_text()) | settings)


def add_module(directory, kind):
    modules = json.loads((directory / "modules.json").read_text())
    index = len(modules)
    module = {"idx": index, "name": str(index), "path": f"{index}_{kind}"}
    write_json(
        directory / "modules.json", [*modules, module | {"type": f"sentence_transformers.models.{kind}"}]
    )
    (directory / module["path"]).mkdir()
    return directory / module["path"]


def set_pooling(directory, **settings):
    write_json(directory / "1_Pooling" / "config.json", {"word_embedding_dimension": 32, **settings})


def add_dense(directory, activation="Tanh"):
    layer = add_module(directory, "Dense")
    function = f"torch.nn.modules.activation.{activation}"
    write_json(
        layer / "config.json", {"in_features": 32, "out_features": 12, "activation_function": function}
    )
    weights = np.random.default_rng(0).normal(0, 0.2, (13, 32)).astype(np.float32)
    save_file({"linear.weight": weights[:12], "linear.bias": weights[12, :12]}, layer / "model.safetensors")


def add_prompt(directory):
    settings = {"prompts": {"query": "job chef: "}, "default_prompt_name": "query"}
    write_json(directory / "config_sentence_transformers.json", settings)


def enable_lower_casing(directory):
    update_json(directory / "tokenizer_config.json", do_lower_case=False)
    update_json(directory / "sentence_bert_config.json", do_lower_case=True)


def keep_only_vocabulary(directory):
    (directory / "tokenizer.json").unlink()
    (directory / "vocab.txt").write_text("\n".join(TOKENS), encoding="utf-8")


def symlink_external_data(directory):
    graph, weights = directory / "onnx" / "model.onnx", directory / "onnx" / "model.onnx_data"
    onnx.save(onnx.load(graph), graph, save_as_external_data=True, location=weights.name)
    blob = weights.rename(directory.parent / "blob")
    try:
        weights.symlink_to(blob)
    except OSError:
        pytest.skip("needs symbolic links")


def remove_onnx(directory):
    shutil.rmtree(directory / "onnx")


def use_roberta(directory):
    remove_onnx(directory)
    save_transformer(directory, "roberta", pad_token_id=0)


def use_a_plain_decoder(directory):
    remove_onnx(directory)
    (directory / "modules.json").unlink()
    save_transformer(directory, "llama")
    update_json(directory / "config.json", architectures=["LlamaForCausalLM"])


def save_transformer(directory, kind, **settings):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=len(TOKENS), initializer_range=0.15, **sizes, **settings
    )
    transformers.AutoModel.from_config(config).save_pretrained(directory)


VARIANTS = {
    "published ONNX": lambda directory: None,
    "ONNX with weights beside it": symlink_external_data,
    "exported BERT": remove_onnx,
    "exported RoBERTa": use_roberta,
    "plain transformer": lambda directory: (directory / "modules.json").unlink(),
    "plain decoder": use_a_plain_decoder,
    "vocabulary only": keep_only_vocabulary,
    "CLS": lambda directory: set_pooling(
        directory, pooling_mode_cls_token=True, pooling_mode_mean_tokens=False
    ),
    "max": lambda directory: set_pooling(directory, pooling_mode="max"),
    "last": lambda directory: set_pooling(
        directory, pooling_mode_lasttoken=True, pooling_mode_mean_tokens=False
    ),
    "joined": lambda directory: set_pooling(directory, pooling_mode=["weightedmean", "mean_sqrt_len_tokens"]),
    "dense": add_dense,
    "normalised, then dense": lambda directory: (
        add_module(directory, "Normalize"),
        add_dense(directory, "ReLU"),
    ),
    "prompt": add_prompt,
    "lower case": enable_lower_casing,
    "cased": lambda directory: update_json(directory / "tokenizer_config.json", do_lower_case=False),
}


@pytest.fixture(scope="module")
def tiny_directory(tmp_path_factory):
    """A random BERT in sentence-transformers' layout, with safetensors and ONNX weights."""
    directory = tmp_path_factory.mktemp("tiny")
    save_transformer(directory, "bert")
    transformers.BertTokenizer(vocab={token: i for i, token in enumerate(TOKENS)}).save_pretrained(directory)
    transformer = {"idx": 0, "name": "0", "path": "", "type": "sentence_transformers.models.Transformer"}
    write_json(directory / "modules.json", [transformer])
    write_json(directory / "sentence_bert_config.json", {"max_seq_length": 48})
    add_module(directory, "Pooling")
    set_pooling(directory, pooling_mode_mean_tokens=True)
    export_onnx(directory, directory / "onnx")
    return directory


@pytest.fixture
def directory(tiny_directory, tmp_path):
    return shutil.copytree(tiny_directory, tmp_path / "model")


@pytest.fixture(scope="module")
def encoder(tiny_directory):
    return SentenceEncoder.load(tiny_directory)


@pytest.fixture(scope="module")
def english_encoder():
    try:
        return SentenceEncoder.load("sentence-transformers/all-MiniLM-L6-v2")
    except MetierError as error:
        if "could not be downloaded" not in str(error):
            raise
        pytest.skip("needs a network, to download a model")


def assert_matches_reference(encoder, reference):
    vectors = encoder.encode(TEXTS)
    assert vectors.dtype == np.float32
    assert vectors.shape == (len(TEXTS), encoder.dimension)
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)
    reference.max_seq_length = min(reference.max_seq_length, 64)
    expected = reference.encode(TEXTS, normalize_embeddings=True)
    assert np.vecdot(vectors, expected).mean() > 0.99
    # The vectors of a random model are all similar, so the error is also compared with their spread.
    assert np.linalg.norm(vectors - expected) < 0.15 * np.linalg.norm(expected - expected.mean(axis=0))
    assert np.array_equal(vectors, np.vstack([encoder.encode([text]) for text in TEXTS]))
    assert np.array_equal(vectors, encoder.encode(TEXTS[::-1] * 3)[: len(TEXTS)][::-1])
    assert encoder.encode([]).shape == (0, encoder.dimension)


@pytest.mark.parametrize("variant", VARIANTS)
def test_vectors_match_sentence_transformers_and_ignore_their_batch(directory, variant):
    VARIANTS[variant](directory)
    assert_matches_reference(
        SentenceEncoder.load(directory), SentenceTransformer(str(directory), device="cpu")
    )


def test_english_encoder_matches_sentence_transformers(english_encoder):
    assert english_encoder.name == ENGLISH
    original = download_snapshot("sentence-transformers/all-MiniLM-L6-v2", ["*.json", "model.safetensors"])
    assert_matches_reference(english_encoder, SentenceTransformer(str(original), device="cpu"))


def test_the_english_encoder_reads_only_latin_script(english_encoder):
    assert english_encoder.readable(["Bäcker", "медсестра", "大学", "cook шеф-а"]).tolist() == [1, 0, 0, 0.5]
    assert english_encoder.whole_words()[:3] == ["the", "of", "and"]


def test_pooling_mode_is_inferred_from_the_model_card(directory):
    set_pooling(directory, pooling_mode="cls")
    expected = SentenceEncoder.load(directory).encode(TITLES)
    (directory / "modules.json").unlink()
    (directory / "README.md").write_text("await extractor(texts, { pooling: 'cls', normalize: true });")
    assert np.array_equal(SentenceEncoder.load(directory).encode(TITLES), expected)


def test_long_texts_are_truncated_to_max_tokens(encoder):
    truncated = encoder.encode(["head chef " * 1_000_000], max_tokens=4)
    assert np.array_equal(truncated, encoder.encode(["head chef"]))
    with pytest.raises(MetierError, match="more than 2"):
        encoder.encode(["chef"], max_tokens=2)


def test_progress_counts_every_text_of_a_long_list(encoder):
    counts = []
    vectors = encoder.encode(TITLES * 200, progress=counts.append)
    assert sum(counts) == len(TITLES) * 200
    assert np.array_equal(vectors, np.tile(encoder.encode(TITLES), (200, 1)))


def test_threads_can_share_an_encoder(encoder):
    def encode(limit):
        return encoder.encode(TEXTS, max_tokens=limit)

    limits = [3, 4, 40] * 5
    with ThreadPoolExecutor(4) as threads:
        assert np.array_equal(list(threads.map(encode, limits)), list(map(encode, limits)))


def test_coverage_excludes_unknown_tokens_and_unsupported_scripts(encoder):
    texts = ["chef", "chéf", "chef яд яд", "chef øøøø", "护士", "", "½ – 3", "chef \ud83d"]
    assert encoder.readable(texts).tolist() == [1, 1, 0.5, 0.5, 0, 1, 1, 1]
    assert np.isfinite(encoder.encode(texts)).all()


def test_whole_words_exclude_subwords(encoder):
    assert encoder.whole_words() == WORDS
    pieces = Tokenizer(models.Unigram([(piece, -1.0) for piece in ("▁", "▁de", "ing", "▁Koch", "▁42")]))
    pieces.decoder = decoders.Metaspace()
    assert vocabulary.list_whole_words(pieces) == ["de", "Koch"]
    [(cafe, _)] = pre_tokenizers.ByteLevel().pre_tokenize_str(" café")
    of_bytes = Tokenizer(models.BPE({"ing": 0, cafe: 1}, []))
    of_bytes.decoder = decoders.ByteLevel()
    assert vocabulary.list_whole_words(of_bytes) == ["café"]


def test_fingerprint_depends_on_weights_and_config_but_not_on_path(encoder, directory):
    assert SentenceEncoder.load(directory).fingerprint == encoder.fingerprint
    save_transformer(directory, "bert", pad_token_id=5)  # The same weights, but for two rows.
    export_onnx(directory, directory / "onnx")
    retrained = SentenceEncoder.load(directory).fingerprint
    add_prompt(directory)
    assert len({encoder.fingerprint, retrained, SentenceEncoder.load(directory).fingerprint}) == 3


def test_fingerprint_equals_that_of_the_first_release():
    config = PoolingConfig(["mean"], ["Normalize"], "job: ", True, 48, None)
    hashed = (
        b"graph{}\x08\0\0\0\0\0\0\0{}      Recipe(pooling=['mean'], steps=['Normalize'], prompt='job: ', "
        b"lower_case=True, max_tokens=48, dimension=None)"
    )
    assert (
        artifacts.compute_fingerprint(b"graph", b"{}", {}, config) == hashlib.sha256(hashed).hexdigest()[:16]
    )


def test_pickled_encoder_does_not_need_its_directory(directory):
    encoder = SentenceEncoder.load(directory)
    expected = encoder.encode(TEXTS)
    shutil.rmtree(directory)
    assert np.array_equal(pickle.loads(pickle.dumps(encoder)).encode(TEXTS), expected)


def test_short_name_loads_the_default_encoder(english_encoder):
    assert SentenceEncoder.load("English").name == ENGLISH


@pytest.mark.parametrize(
    ("version", "message"), [((3, 14), "pip install onnx"), ((3, 15), 'Python 3.14; .*`encoder` to "static"')]
)
def test_missing_onnx_runtime_is_reported_before_any_download(monkeypatch, version, message):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.setattr(sys, "version_info", version)
    monkeypatch.delattr(artifacts, "download_model")
    with pytest.raises(MetierError, match=message):
        SentenceEncoder.load("us/tiny")


def test_quantised_products_fit_in_16_bits(tiny_directory, tmp_path):
    quantize_graph(tiny_directory / "onnx", tmp_path)
    graph = onnx.load(tmp_path / "model.onnx").graph
    used = {node.input[1] for node in graph.node if node.op_type == "MatMulIntegerToFloat"}
    weights = [onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer if tensor.name in used]
    assert len(weights) == 12
    assert 2 * 255 * max(int(np.abs(matrix).max()) for matrix in weights) < 2**15
    assert (tmp_path / "model.onnx").stat().st_size < (
        tiny_directory / "onnx" / "model.onnx"
    ).stat().st_size / 2


def test_a_model_with_huge_activations_stays_in_floats(directory):
    remove_onnx(directory)
    weights = load_file(directory / "model.safetensors")
    weights["encoder.layer.0.intermediate.dense.bias"][0] = 1e4
    weights["encoder.layer.0.output.dense.weight"][:, 0] = 0
    save_file(weights, directory / "model.safetensors", {"format": "pt"})
    assert_matches_reference(
        SentenceEncoder.load(directory), SentenceTransformer(str(directory), device="cpu")
    )


def test_a_graph_of_a_newer_opset_is_quantised_too(tiny_directory, tmp_path):
    newer = onnx.version_converter.convert_version(onnx.load(tiny_directory / "onnx" / "model.onnx"), 18)
    onnx.save(newer, tmp_path / "model.onnx")
    quantize_graph(tmp_path, tmp_path / "small")
    token_ids = np.array([[2, 9, 3]])
    expected = OnnxTransformer(tmp_path / "model.onnx").embed_tokens(token_ids)
    actual = OnnxTransformer(tmp_path / "small" / "model.onnx").embed_tokens(token_ids)
    assert np.linalg.norm(actual - expected) < 0.05 * np.linalg.norm(expected)


def keep_only_a_pickle(directory):
    remove_onnx(directory)
    (directory / "model.safetensors").rename(directory / "pytorch_model.bin")


def drop_a_weight(directory):
    remove_onnx(directory)
    weights = load_file(directory / "model.safetensors")
    del weights["encoder.layer.0.output.dense.weight"]
    save_file(weights, directory / "model.safetensors", {"format": "pt"})


def quantize_per_batch(directory):
    from onnxruntime.quantization import quantize_dynamic  # Late, so that its telemetry is already off.

    quantize_dynamic(directory / "onnx" / "model.onnx", directory / "onnx" / "model.onnx")


UNSUPPORTED_MODELS = {
    "pickle can run code": keep_only_a_pickle,
    "own code": lambda directory: (
        remove_onnx(directory),
        update_json(directory / "config.json", auto_map={"AutoModel": "own.Model"}),
    ),
    "weights are missing": drop_a_weight,
    "already quantised": quantize_per_batch,
    "made of Transformer, Pooling, LSTM": lambda directory: add_module(directory, "LSTM"),
    "not a plain dense layer": lambda directory: add_dense(directory, "Softmax"),
    "2_Dense has no model.safetensors": lambda directory: add_module(directory, "Dense"),
    "got median": lambda directory: set_pooling(directory, pooling_mode="median"),
    "include_prompt to false": lambda directory: (
        add_prompt(directory),
        set_pooling(directory, include_prompt=False),
    ),
    "with its subdirectories": lambda directory: shutil.rmtree(directory / "1_Pooling"),
    "no config.json": lambda directory: (directory / "config.json").unlink(),
    "no tokenizer.json": lambda directory: (directory / "tokenizer.json").unlink(),
    "modules.json is not valid JSON": lambda directory: (directory / "modules.json").write_text("[{"),
    "outside its directory": lambda directory: write_json(
        directory / "modules.json", [{"type": "Transformer", "path": "../other"}]
    ),
    "damaged or incomplete": lambda directory: (directory / "onnx" / "model.onnx").write_text(
        "version https://git-lfs"
    ),
}


@pytest.mark.parametrize("message", UNSUPPORTED_MODELS)
def test_unsupported_model_is_rejected(directory, tmp_path, monkeypatch, message):
    monkeypatch.setenv("METIER_HOME", str(tmp_path / "home"))
    UNSUPPORTED_MODELS[message](directory)
    with pytest.raises(MetierError, match=message):
        SentenceEncoder.load(directory)
    assert not (tmp_path / "home").exists()


def test_missing_directory_is_not_sent_to_the_hub(tmp_path):
    for path in (tmp_path / "absent", str(tmp_path / "absent"), "./absent", ""):
        with pytest.raises(MetierError, match="There is no directory"):
            SentenceEncoder.load(path)


def test_only_a_model_without_onnx_needs_the_train_extra(directory, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert SentenceEncoder.load(directory).dimension == 32
    remove_onnx(directory)
    with pytest.raises(MetierError, match='"train" extra'):
        SentenceEncoder.load(directory)


def test_a_cached_encoder_is_prepared_again_only_if_damaged(encoder, tiny_directory, tmp_path, monkeypatch):
    monkeypatch.setenv("METIER_HOME", str(tmp_path))
    SentenceEncoder.load(tiny_directory)
    [cached] = (tmp_path / "encoders").iterdir()
    cached.write_bytes(cached.read_bytes()[:1000])
    assert SentenceEncoder.load(tiny_directory).fingerprint == encoder.fingerprint
    monkeypatch.delattr(artifacts, "prepare_artifacts")
    assert np.array_equal(SentenceEncoder.load(tiny_directory).encode(TEXTS), encoder.encode(TEXTS))


def load_in_subprocess(name, **environment):
    """Print the fingerprint, and which of the heavy libraries were imported."""
    script = (
        "import sys; from metier.text.sentences import SentenceEncoder as E\n"
        "encoder = E.load(sys.argv[1]); encoder.encode(['chef'])\n"
        "print(encoder.fingerprint, *sorted({'huggingface_hub', 'onnx', 'torch'} & set(sys.modules)))"
    )
    environment = os.environ | {key: str(value) for key, value in environment.items()}
    command = [sys.executable, "-c", script, str(name)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120, check=False)


def test_two_processes_can_fill_one_cache(encoder, tiny_directory, tmp_path):
    with ThreadPoolExecutor(2) as threads:
        runs = list(threads.map(lambda _: load_in_subprocess(tiny_directory, METIER_HOME=tmp_path), range(2)))
    assert [run.stdout.split()[0] for run in runs] == [encoder.fingerprint] * 2
    assert len(list((tmp_path / "encoders").iterdir())) == 1


@pytest.fixture
def local_hub(tmp_path):
    """A bound server that does not listen yet, and environment variables that make it the hub."""
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler, bind_and_activate=False) as server:
        server.server_bind()
        address = f"http://127.0.0.1:{server.socket.getsockname()[1]}"
        cache_paths = {
            "HF_HOME": tmp_path,
            "HF_HUB_CACHE": tmp_path / "hub",
            "METIER_HOME": tmp_path / "home",
        }
        yield (
            server,
            {"HF_ENDPOINT": address, "HF_TOKEN": "", "HF_HUB_OFFLINE": 0, "no_proxy": "*", **cache_paths},
        )


def test_connection_error_explains_offline_download(local_hub):
    assert "hf download us/tiny --local-dir" in load_in_subprocess("us/tiny", **local_hub[1]).stderr


def load_from_server(local_hub, handler, **settings):
    server, environment = local_hub
    server.RequestHandlerClass = handler
    server.server_activate()
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        return load_in_subprocess("us/tiny", **environment, **settings)
    finally:
        server.shutdown()


def test_unknown_name_is_reported(local_hub):
    class NotFound(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(404)

    assert "no such public model" in load_from_server(local_hub, NotFound).stderr


@pytest.fixture
def mirror_handler(tiny_directory):
    files = {
        path.relative_to(tiny_directory).as_posix(): path.read_bytes() for path in tiny_directory.rglob("*.*")
    }
    model_info = {"id": "us/tiny", "sha": "a" * 40, "siblings": [{"rfilename": name} for name in files]}
    tree = [{"type": "file", "path": name, "size": len(files[name]), "oid": "b" * 40} for name in files]

    class Mirror(BaseHTTPRequestHandler):
        def do_GET(self):
            listing = json.dumps(tree if "/tree/" in self.path else model_info).encode()
            content = files.get(self.path.rpartition("a" * 40 + "/")[2], listing)
            self.send_response(200)
            self.send_header("Content-Length", len(content))
            self.send_header("ETag", hashlib.sha1(content).hexdigest())
            self.send_header("X-Repo-Commit", model_info["sha"])
            self.end_headers()
            self.wfile.write(content if self.command == "GET" else b"")

        do_HEAD = do_GET

    return Mirror


def test_a_cache_that_cannot_be_written_to_is_named(local_hub, mirror_handler, tmp_path):
    (tmp_path / "file").touch()
    local_hub[1]["HF_HUB_CACHE"] = tmp_path / "file" / "hub"
    assert "Set HF_HOME" in load_from_server(local_hub, mirror_handler).stderr


def test_a_download_is_silent_in_a_pipe_and_takes_a_mirrors_huge_timeout(encoder, local_hub, mirror_handler):
    run = load_from_server(local_hub, mirror_handler, HF_HUB_ETAG_TIMEOUT=1_500_000_000)
    assert (run.stderr, run.stdout.split()[0]) == ("", encoder.fingerprint)


def test_cached_download_loads_offline_without_heavy_imports(encoder, tiny_directory, local_hub):
    environment = local_hub[1]
    repository = environment["HF_HUB_CACHE"] / "models--us--tiny"
    shutil.copytree(tiny_directory, repository / "snapshots" / ("a" * 40))
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("a" * 40)
    first, second = (load_in_subprocess("us/tiny", **environment).stdout.split() for _ in range(2))
    assert first == [encoder.fingerprint, "huggingface_hub", "onnx"]
    assert second == [encoder.fingerprint]
