import json

import numpy as np
import pytest

from ftkit.errors import OptionError
from ftkit.options.serving import ServingOptions
from ftkit.server.schemas import EmbeddingsRequest
from ftkit.server.service import Service


def test_embeddings_use_pooling_option(vectors):
    service = Service(vectors, "model.bin", ServingOptions(pooling="sif"))
    (item,) = json.loads(service.embed(EmbeddingsRequest("A ripe apple.")))["data"]
    expected = vectors.get_sentence_vector("A ripe apple.", pooling="sif")
    np.testing.assert_array_equal(item["embedding"], expected)


def test_classifier_with_sif_fails_at_startup(classifier):
    with pytest.raises(OptionError, match="-pooling sif is for word vectors"):
        Service(classifier, "model.bin", ServingOptions(pooling="sif")).warm_up()
