import random

import pytest

from ftkit.options import make_options
from ftkit.training.dataset import read_training_data
from ftkit.training.linear.dataset import build_dataset

LABEL_COUNT = 20  # more than one vector's lanes


@pytest.fixture
def lines():
    """Lines with repeated words, words of every frequency, and sometimes two labels."""
    rng, lines = random.Random(0), []
    for i in range(120):
        labels = {i % LABEL_COUNT, *rng.choices(range(LABEL_COUNT), k=i % 7 == 0)}
        words = [f"w{i % LABEL_COUNT}", *(f"x{int(300 ** rng.random())}" for _ in range(5))]
        lines.append(" ".join([*(f"__label__{label}" for label in sorted(labels)), *words]))
    return lines


@pytest.fixture
def create_dataset():
    def create(lines, **settings):
        """Return the corpus, its data set and the resolved options."""
        data = read_training_data(lines, make_options("supervised", **settings))
        options = data.resolve_options(data.options)
        return data.corpus, build_dataset(data.examples, options), options

    return create
