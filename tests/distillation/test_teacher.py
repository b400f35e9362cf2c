"""The real library, on a tiny local model. Only the fixture imports it, since that is slow."""

import json
import shutil
import sys
from importlib.util import find_spec

import numpy as np
import pytest
from support import COMMON, ENDINGS, TOPICS, generate_examples

import ftkit
from ftkit.distillation.cache import open_cache
from ftkit.distillation.teacher import load_teacher
from ftkit.model.index import normalize_rows


@pytest.fixture(scope="module")
def teacher_directory(tmp_path_factory):
    if not find_spec("sentence_transformers"):
        pytest.skip("needs the distill extra: run `make test-torch`")
    import torch
    from sentence_transformers import SentenceTransformer
    from transformers import BertConfig, BertModel, BertTokenizer

    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "submarine", *COMMON]
    tokens += " ".join(TOPICS.values()).split() + [f"##{ending}" for ending in ENDINGS if ending]
    sizes = dict(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=32)
    directory = tmp_path_factory.mktemp("teacher")
    torch.manual_seed(0)
    BertModel(BertConfig(vocab_size=len(tokens), **sizes)).save_pretrained(directory / "bert")
    vocabulary = {token: index for index, token in enumerate(tokens)}
    BertTokenizer(vocab=vocabulary).save_pretrained(directory / "bert")
    SentenceTransformer(str(directory / "bert")).save(str(directory), create_model_card=False)
    return directory


def test_batched_and_cached_vectors_match_library(teacher_directory, corpus, tmp_path):
    from sentence_transformers import SentenceTransformer

    expected = SentenceTransformer(str(teacher_directory)).encode(corpus, normalize_embeddings=True)
    teacher = load_teacher(str(teacher_directory), 1)
    with open_cache(tmp_path, "teacher") as cache:
        teacher.embed_texts(corpus[::3], cache)
        np.testing.assert_allclose(teacher.embed_texts(corpus, cache), expected, atol=1e-3)


def test_distills_local_directory(teacher_directory, corpus, tmp_path):
    model = ftkit.distill(corpus, teacher_directory, cache=tmp_path, verbose=0)
    assert model.dim == 16
    assert "submarine" in model.words
    assert not {"cls", "[cls]", "##ing", "#"} & set(model.words)
    texts = [text for _, text in generate_examples(60, seed=2)]
    expected = load_teacher(str(teacher_directory), 1)._embed_block(texts).astype(float)
    expected = normalize_rows(expected - expected.mean(axis=0))
    actual, pairs = model.get_sentence_vectors(texts), np.triu_indices(len(texts), 1)
    # A random transformer depends on positions too, which word vectors cannot follow.
    assert np.corrcoef((actual @ actual.T)[pairs], (expected @ expected.T)[pairs])[0, 1] > 0.5


def test_digest_follows_content_not_name(teacher_directory, tmp_path):
    from sentence_transformers import SentenceTransformer

    def compute_digest(directory):
        return load_teacher(str(directory), 1).compute_digest()

    copy = shutil.copytree(teacher_directory, tmp_path / "copy")
    assert compute_digest(copy) == compute_digest(teacher_directory)
    model = SentenceTransformer(str(copy))
    next(model.parameters()).data += 1
    model.save(str(tmp_path / "tuned"), create_model_card=False)
    assert compute_digest(tmp_path / "tuned") != compute_digest(teacher_directory)


def test_teachers_code_is_not_run(teacher_directory, tmp_path):
    copy, marker = shutil.copytree(teacher_directory, tmp_path / "copy"), tmp_path / "marker"
    (copy / "custom.py").write_text(f"open({str(marker)!r}, 'w')\nclass Pooling: ...\n")
    modules = json.loads((copy / "modules.json").read_text())
    modules[-1]["type"] = "custom.Pooling"
    (copy / "modules.json").write_text(json.dumps(modules))
    with pytest.raises(ftkit.FtkitError, match="contains its own code"):
        load_teacher(str(copy), 1)
    assert not marker.exists()


@pytest.mark.usefixtures("teacher_directory")
def test_directory_without_model_gives_one_line(tmp_path):
    with pytest.raises(ftkit.FtkitError, match=r"^cannot load the teacher [^\n]+$"):
        load_teacher(str(tmp_path), 1)


def test_missing_extra_is_named(monkeypatch, corpus):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(ftkit.FtkitError, match=r"install ftkit with its \[distill\] extra"):
        ftkit.distill(corpus, "teacher")
