from collections import Counter
from itertools import pairwise

import numpy as np
from linear_reference import get_targets, get_term_counts
from support import compute_fnv_hash

from ftkit.text.vocabulary import decode_entries


def split_line(line):
    tokens = line.split()
    labels = [token for token in tokens if token.startswith("__label__")]
    return labels, [*tokens[len(labels) :], "</s>"]


def compute_bigram_bucket(first, second, bucket_count):
    first, second = (
        int(np.uint32(compute_fnv_hash(w.encode())).view(np.int32)) for w in (first, second)
    )
    return (first * 116049371 + second) % 2**64 % bucket_count


def test_token_counts_equal_a_counter(lines, create_dataset):
    corpus, dataset, _ = create_dataset(lines)
    tokens = decode_entries(corpus.tokens)
    for line, counts in zip(lines, get_term_counts(dataset), strict=True):
        actual = {tokens[i]: counts[i] for i in np.flatnonzero(counts[: len(tokens)])}
        assert actual == Counter(split_line(line)[1])


def test_bigram_counts_equal_a_counter(lines, create_dataset):
    corpus, dataset, options = create_dataset(lines)
    all_counts = get_term_counts(dataset)[:, len(corpus.tokens) + 1 :]
    for line, counts in zip(lines, all_counts, strict=True):
        actual = {dataset.buckets.ids[i]: counts[i] for i in np.flatnonzero(counts)}
        bigrams = pairwise(["</s>", *split_line(line)[1]])
        assert actual == Counter(compute_bigram_bucket(*pair, options.bucket) for pair in bigrams)


def test_targets_are_the_labels(lines, create_dataset):
    corpus, dataset, _ = create_dataset(lines)
    names = decode_entries(corpus.vocabulary.label_texts)
    expected = [[name in split_line(line)[0] for name in names] for line in lines]
    np.testing.assert_array_equal(get_targets(dataset), expected)


def test_counts_saturate(create_dataset):
    _, dataset, _ = create_dataset(["__label__1" + " x" * 1000, "__label__2 y"])
    assert get_term_counts(dataset).max() == 255


def test_large_set_drops_the_bigrams_that_occur_once(lines, create_dataset, monkeypatch):
    monkeypatch.setattr("ftkit.training.linear.dataset.MAX_TERMS_WITH_SINGLETONS", 0)
    _, dataset, _ = create_dataset(lines, maxn=0)
    bigrams = [set(pairwise(["</s>", *split_line(line)[1]])) for line in lines]
    line_counts = Counter(bigram for line in bigrams for bigram in line)
    assert len(dataset.buckets.ids) == sum(count > 1 for count in line_counts.values())
