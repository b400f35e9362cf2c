from collections import Counter

import numpy as np
import pytest

import ftkit
from ftkit.evaluation import error_examples
from ftkit.evaluation.error_examples import (
    MAX_EXCERPT_LENGTH,
    Segment,
    attribute_error,
    create_excerpt,
    find_responsible_words,
    select_examples,
)
from ftkit.evaluation.metrics import Misclassification

LABELS = "__label__sea", "__label__fruit"


def train_model(data, **options):
    return ftkit.train_supervised(data / "train.txt", verbose=0, **options)


@pytest.mark.parametrize("options", [{"dim": 8}, {"architecture": "linear"}])
def test_contributions_sum_to_the_log_odds_minus_the_prior(options, data_directory):
    model = train_model(data_directory, wordNgrams=1, loss="softmax", **options)
    text = "the whale __label__x ripe apple"
    segments = attribute_error(model.classifier, text, *LABELS)
    predicted, gold = (model.explain(text, label) for label in LABELS)
    (prior,) = np.diff([p.push for e in (gold, predicted) for p in e.parts if p.text == "</s>"])
    expected = np.log(predicted.probability / gold.probability) - prior
    assert sum(segment.contribution for segment in segments) == pytest.approx(expected, abs=1e-3)


def test_word_ngram_contributions_are_counted_once(classifier):
    text = "ripe apple whale"
    parts = classifier.explain(text, "sea").parts
    expected = sum(p.push * {"</s>": 0, "whale </s>": 0.5}.get(p.text, 1) for p in parts)
    segments = attribute_error(classifier.classifier, text, "__label__sea", None)
    assert sum(segment.contribution for segment in segments) == pytest.approx(expected)


def test_segments_have_the_original_spelling_under_normalization(data_directory):
    model = train_model(data_directory, normalize="all")
    text = "__label__fruit Ｔhe ﬁne </s> (WHALE),\tApple __label__x"
    segments = attribute_error(model.classifier, text, *LABELS)
    assert "".join(segment.text for segment in segments) == "Ｔhe ﬁne </s> (WHALE), Apple"
    assert max(segments, key=lambda segment: segment.contribution).text == "WHALE"
    assert min(segments, key=lambda segment: segment.contribution).text == "Apple"


def test_excerpt_has_signed_levels():
    segments = [Segment("a", 4), Segment(" ", 0), Segment("b", 0.5), Segment("c", -2.5)]
    assert create_excerpt(segments) == [("a", 3), " b", ("c", -2)]


def test_excerpt_of_a_long_line_surrounds_the_largest_contribution():
    padding = [Segment("x" * 1000, 0)]
    before, peak, after = create_excerpt([*padding, Segment("peak", 1), *padding])
    assert (before[0], peak, after[-1]) == ("…", ("peak", 3), "…")
    assert len(before + peak[0] + after) == MAX_EXCERPT_LENGTH + 2


def test_responsible_words_are_summed_over_examples():
    examples = [[Segment("A", 2), Segment("b", 3)], [Segment("a", 2), Segment("c", -9)]]
    assert find_responsible_words(examples, 5) == ["a", "b"]


def test_examples_are_proportional_to_pair_counts_within_the_budget(monkeypatch):
    monkeypatch.setattr(error_examples, "EXAMPLE_BUDGET", 8 * error_examples.EXAMPLE_OVERHEAD)
    monkeypatch.setattr(error_examples, "MOST_CONFIDENT_COUNT", 1)
    errors = [
        Misclassification(index / 100, predicted, ["gold"], "")
        for predicted, count in [("a", 30), ("b", 10)]
        for index in range(count)
    ]
    examples = select_examples([*errors, Misclassification(0.99, "rare", ["gold"], "")])
    assert Counter(example.predicted for example in examples) == {"a": 6, "b": 2, "rare": 1}
    assert [example.probability for example in examples[:3]] == [0.99, 0.29, 0.28]
