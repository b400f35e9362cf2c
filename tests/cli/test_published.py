"""Every command opens a model as it is published: compressed, zipped, or on the Hub."""

import gzip
import json
import os
import subprocess
import sys
import zipfile

import pytest
from file_server import FileServer

import ftkit
from ftkit.formats import locations, unpack_cache

HUB_URL = "hf://owner/repository/model.bin.gz"
TRAINING = "-input train.txt -output new -epoch 1 -thread 1"
ARGUMENTS = {
    "supervised": f"{TRAINING} -continue MODEL",
    "skipgram": f"{TRAINING} -pretrainedVectors MODEL -minCount 1",
    "cbow": f"{TRAINING} -pretrainedVectors MODEL -minCount 1",
    "test": "MODEL train.txt",
    "test-label": "MODEL train.txt",
    "eval": "MODEL pairs.tsv",
    "predict": "MODEL train.txt",
    "predict-prob": "MODEL train.txt",
    "explain": "MODEL -top 2",
    "print-word-vectors": "MODEL",
    "print-sentence-vectors": "MODEL",
    "print-ngrams": "MODEL tide",
    "nn": "MODEL",
    "analogies": "MODEL",
    "info": "MODEL",
    "dump": "MODEL args",
    "convert": "MODEL new.vec",
    "normalize": "MODEL train.txt",
    "shrink": "MODEL -precision float16",
    "quantize": "-output MODEL",
    "compare": "MODEL MODEL",
    "score": "MODEL records.jsonl",
    "embed": "MODEL records.jsonl -output embedded",
}


@pytest.fixture(scope="module")
def model_bytes(tmp_path_factory):
    lines = ["__label__fruit ripe sweet pear", "__label__sea cold salty tide"] * 20
    path = tmp_path_factory.mktemp("published") / "model.bin"
    ftkit.train_supervised(lines, dim=4, lr=0.5, verbose=0).save_model(path, "fasttext")
    return path.read_bytes()


@pytest.fixture
def input_files(model_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(unpack_cache, "get_cache_directory", lambda: tmp_path / "cache")
    (tmp_path / "train.txt").write_text("__label__fruit ripe pear\n__label__sea cold tide\n" * 20)
    (tmp_path / "pairs.tsv").write_text("ripe\tpear\t9\nripe\ttide\t2\ncold\ttide\t8\n")
    (tmp_path / "records.jsonl").write_text('{"text": "cold tide"}\n')
    (tmp_path / "model.bin.gz").write_bytes(gzip.compress(model_bytes))
    with zipfile.ZipFile(tmp_path / "model.zip", "w") as archive:
        archive.writestr("model.bin", model_bytes)


@pytest.mark.parametrize("location", ["model.bin.gz", "model.zip", HUB_URL])
@pytest.mark.parametrize("command", ARGUMENTS)
def test_command_opens_a_published_model(cli, input_files, monkeypatch, command, location):
    monkeypatch.setattr(locations, "_download_hub_file", {HUB_URL: "model.bin.gz"}.__getitem__)
    arguments = ARGUMENTS[command].replace("MODEL", location).split()
    cli.get_output(command, *arguments, stdin="ripe pear tide\n")
    if output_name := {"shrink": "model.small.bin", "quantize": "model.ftz"}.get(command):
        assert os.path.exists(output_name)


def test_quantize_finds_the_compressed_model_by_its_prefix(cli, input_files):
    cli.get_output("quantize", "-output", "model")
    assert cli.get_output("predict", "model.ftz", "-", stdin="cold tide\n") == "__label__sea\n"


def test_hub_url_without_the_extra_names_it(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert "install ftkit[hub]" in cli.get_error("info", HUB_URL)


HUB_SCRIPT = """
import json, sys, ftkit
from huggingface_hub import constants

def load_labels(url):
    try:
        return ftkit.load_model(url).labels
    except ftkit.FtkitError as error:
        return str(error)

results = [load_labels(url) for url in sys.argv[1:]]
constants.HF_HUB_OFFLINE = True
json.dump([*results, load_labels(sys.argv[1])], sys.stdout)
"""


def test_hub_urls_are_downloaded_once(model_bytes, tmp_path):
    """huggingface_hub reads HF_ENDPOINT on import, so one new process loads all the URLs."""
    pytest.importorskip("huggingface_hub")
    urls = [f"hf://owner/{path}" for path in ("a/m.bin", "a/m.bin", "a@v2/d/m.bin", "a/x.bin", "a")]
    with FileServer() as server:
        server.files["/owner/a/resolve/main/m.bin"] = model_bytes
        server.files["/owner/a/resolve/v2/d/m.bin"] = b"pear 1 2\n"
        environment = {name: value for name, value in os.environ.items() if name[:3] != "HF_"}
        environment |= dict(HF_ENDPOINT=server.url, HF_HOME=str(tmp_path), no_proxy="127.0.0.1")
        environment |= dict(HF_HUB_DISABLE_TELEMETRY="1")
        output = subprocess.check_output([sys.executable, "-c", HUB_SCRIPT, *urls], env=environment)
    first, repeated, revision, missing, repository, offline = json.loads(output)
    assert sorted(first) == ["__label__fruit", "__label__sea"]
    assert first == repeated == offline
    assert revision == ["pear"]
    assert len(server.sent_offsets) == 2
    assert missing.startswith("cannot download hf://owner/a/x.bin: ")
    assert "must have the form" in repository
