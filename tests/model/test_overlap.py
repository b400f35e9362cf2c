import pytest

import ftkit
from ftkit.model import overlap
from ftkit.text.string_array import compile_label_pattern

LONG_TEXT = " ".join(f"pear{index}" for index in range(60))


def find_kept_indices(model, texts, **options):
    return ftkit.find_duplicates(model, texts, **options).kept_indices.tolist()


@pytest.mark.parametrize(
    "texts",
    [
        ("the pear is ripe", "the pear is not ripe"),
        ("whale eats shark", "shark eats whale"),
        ("pear 10234", "pear 10235"),
        ("pear -5", "pear 5"),
        ("pear c++", "pear c#"),
        ("pear 😀", "pear 😡"),
        ("今天天气很好 pear", "我不喜欢这个 pear"),
    ],
)
def test_short_texts_that_differ_in_one_token_are_kept(vectors, texts):
    assert find_kept_indices(vectors, texts, threshold=0.1) == [-1, 0]
    assert find_kept_indices(vectors, texts, threshold=0.1, overlap=0.9) == [-1, -1]


@pytest.mark.parametrize(
    "texts",
    [
        ("a ripe pear", "“A ripe,  pear!”\r"),
        ("__label__a ripe pear", "__label__b ripe pear"),
        (LONG_TEXT, LONG_TEXT.replace("pear30", "pear")),
    ],
)
def test_case_punctuation_labels_and_small_edits_are_ignored(vectors, texts):
    assert find_kept_indices(vectors, texts) == [-1, 0]


def test_record_with_an_undone_match_is_a_candidate(vectors):
    reversed_text = " ".join(reversed(LONG_TEXT.split()))
    texts = [LONG_TEXT, reversed_text, reversed_text, reversed_text + " pear"]
    assert find_kept_indices(vectors, texts) == [-1, -1, 1, 1]
    assert find_kept_indices(vectors, texts, overlap=0) == [-1, 0, 0, 0]
    assert find_kept_indices(vectors, texts[1:3], against=texts[:1]) == [-1, -1]
    assert find_kept_indices(vectors, texts[1:3], against=texts[:2]) == [1, 1]


def test_copies_are_found_beyond_the_recent_candidates(vectors):
    count = 2 * overlap.MAX_CANDIDATES
    texts = [f"pear {chr(0x1F600 + index)}" for index in range(count)]
    assert find_kept_indices(vectors, texts * 2) == [-1] * count + list(range(count))


def test_sketches_estimate_the_jaccard_index():
    texts = (" ".join(map(str, range(start, start + 3000))).encode() for start in (0, 1000))
    sketches = [overlap.compute_sketch(text, compile_label_pattern("__")) for text in texts]
    assert overlap.estimate_overlap(*sketches) == pytest.approx(0.5, abs=0.1)
