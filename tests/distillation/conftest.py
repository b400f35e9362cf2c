from zlib import crc32

import numpy as np
import pytest
from support import COMMON, generate_examples, get_topic

from ftkit.distillation import run
from ftkit.distillation.teacher import Teacher

DIM = 32


def generate_vector(name):
    return np.random.default_rng(crc32(name.encode())).standard_normal(DIM)


class StubTeacher(Teacher):
    """Sums a vector for each word and its topic. A common word counts only when it is alone."""

    dim = DIM

    def __init__(self):
        self.embedded_texts = []

    def compute_digest(self):
        return "stub"

    def list_words(self):
        return ["Apple", "Submarine", "two words"]

    def _embed_word(self, word):
        if word.isdecimal():
            return generate_vector("number")
        return 0.5 * generate_vector(word) + generate_vector(get_topic(word) or word)

    def _embed_block(self, texts):
        self.embedded_texts += texts
        word_lists = ([w for w in text.split() if w not in COMMON] or [text] for text in texts)
        sums = np.array([sum(map(self._embed_word, words)) for words in word_lists])
        return (sums / np.linalg.norm(sums, axis=1, keepdims=True)).astype(np.float16)


@pytest.fixture
def teacher(monkeypatch):
    stub = StubTeacher()
    monkeypatch.setattr(run, "load_teacher", lambda name, thread_count: stub)
    return stub


@pytest.fixture(scope="session")
def corpus():
    return [text for _, text in generate_examples(600, seed=1)]
