from hypothesis import given
from hypothesis import strategies as st

from ftkit.distillation.passages import MAX_CHARACTERS, PassageSampler
from ftkit.text.sources import chunk_strings


def sample_passages(lines, capacity=10_000):
    sampler = PassageSampler(capacity, "__label__")
    for line in lines:  # a chunk for each line, so that the sampler also prunes
        list(sampler.sample_chunks(chunk_strings([line], "lines")))
    return sampler.list_passages()


def test_line_is_split_into_sentences_without_labels():
    line = "__label__x Dr. Who paid 3.50 for a ripe pear. Was it worth the price?"
    expected = {"Dr. Who paid 3.50 for a ripe pear.", "Was it worth the price?"}
    assert set(sample_passages([line])) == expected


@given(st.lists(st.text("ab.。日", min_size=1, max_size=250), min_size=1, max_size=20))
def test_passages_are_bounded_substrings(words):
    passages = sample_passages([line := " ".join(words)])
    assert all(0 < len(passage) <= MAX_CHARACTERS + 2 and passage in line for passage in passages)
    assert set("".join(passages)) | {" "} == set(line) | {" "}


def test_sample_is_independent_of_order_and_duplicates(corpus):
    expected = sample_passages(corpus)[:40]
    assert sample_passages(corpus, 40) == sample_passages(corpus[::-1] * 2, 40) == expected


def test_long_line_does_not_displace_other_lines():
    long_line = " ".join(f"This is the sentence number {index}." for index in range(500))
    lines = [f"line {index}" for index in range(20)]
    assert set(lines) < set(sample_passages([long_line, *lines], capacity=21))
