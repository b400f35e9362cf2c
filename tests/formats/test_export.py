"""An export keeps the model's behavior: it falls back to ftkit's format, or is refused."""

import struct
from dataclasses import replace

import numpy as np
import pytest

import ftkit
from ftkit.errors import ModelError


def test_save_model_falls_back_with_a_warning(data_directory, tmp_path):
    model = ftkit.train_supervised(
        data_directory / "test.txt", normalize="all", dim=8, maxn=0, verbose=0
    )
    model.quantize(verbose=0)
    with pytest.warns(ftkit.FtkitWarning, match="-normalize"):
        model.save_model(tmp_path / "model.ftz")
    saved, texts = ftkit.load_model(tmp_path / "model.ftz"), ["APPLE, MANGO!"]
    np.testing.assert_array_equal(saved.predict_proba(texts), model.predict_proba(texts))


def test_a_pruned_model_without_a_shared_codebook_is_refused(classifier, tmp_path):
    classifier.quantize(cutoff=300, verbose=0)
    small = classifier.shrink(precision="int8", verbose=0)
    with pytest.raises(ModelError, match="pruned"):
        small.save_model(tmp_path / "small.bin", "fasttext")


def test_quantized_vectors_are_decoded_for_a_fasttext_bin(vectors, tmp_path):
    vectors.quantize(verbose=0)
    vectors.save_model(tmp_path / "dense.bin", "fasttext")
    dense = ftkit.load_model(tmp_path / "dense.bin")
    assert not dense.is_quantized()
    np.testing.assert_allclose(dense["applez"], vectors["applez"], atol=1e-6)


def test_pruned_vectors_are_refused_for_a_fasttext_bin(vectors, tmp_path):
    vectors.quantize(cutoff=500, verbose=0)
    with pytest.raises(ModelError, match=r"\.ftz"):
        vectors.save_model(tmp_path / "pruned.bin", "fasttext")


def test_export_omits_buckets_that_no_feature_uses(vectors, tmp_path):
    options = replace(vectors.weights.options, maxn=0, wordNgrams=2)
    model = ftkit.Model(weights=replace(vectors.weights, options=options))
    model.save_model(tmp_path / "model.bin", "fasttext")
    saved = ftkit.load_model(tmp_path / "model.bin")
    assert saved.bucket == 0
    np.testing.assert_array_equal(saved["apple"], model["apple"])


@pytest.mark.parametrize("maxn", [2, 6])
def test_vectors_without_buckets_have_no_ngrams(maxn, tmp_path):
    """gensim stores `bucket=0` with any `min_n` and `max_n`."""
    (tmp_path / "model.vec").write_text("pear 1 2\n")
    ftkit.load_model(tmp_path / "model.vec").save_model(tmp_path / "model.bin", "fasttext")
    content = bytearray((tmp_path / "model.bin").read_bytes())
    struct.pack_into("<3i", content, 40, 0, 3, maxn)  # bucket, minn, maxn
    assert ftkit.Model.from_bytes(content)["pear"].tolist() == [1, 2]
