"""The lazily filled table of n-gram logits against NumPy."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ftkit
from ftkit.model import classifier


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_probabilities_do_not_depend_on_the_filled_rows(
    data_directory, texts, precision, monkeypatch
):
    monkeypatch.setattr(classifier, "MIN_LOGIT_TABLE_RATIO", 1)
    options = {"dim": 37, "wordNgrams": 2, "maxn": 3, "minn": 3, "bucket": 500, "lr": 1}
    model = ftkit.train_supervised(data_directory / "test.txt", **options, thread=1, verbose=0)
    if precision != "float32":
        model = model.shrink(precision=precision, dim=37, verbose=0)
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(model.predict_proba, [texts] * 4)
    assert model.classifier._workspaces.acquire().embedding.projection.logits.any()
    for probabilities in *others, model.predict_proba(texts[::-1])[::-1]:
        np.testing.assert_array_equal(probabilities, first)
    odds = np.exp(model.embedder.embed_texts(texts) @ model.weights.output.read_rows().T)
    np.testing.assert_allclose(first, odds / odds.sum(axis=1, keepdims=True), atol=1e-5)
