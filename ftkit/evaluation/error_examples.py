"""Select misclassified lines, and attribute each error to the words of its line."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate, groupby, pairwise
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from ftkit.evaluation.gold import LabeledBatch
from ftkit.evaluation.metrics import Misclassification
from ftkit.model.classifier import Classifier
from ftkit.model.explain import compute_term_scores
from ftkit.model.ranked import Ranked
from ftkit.text.string_array import compile_label_pattern, decode_text, split_tokens
from ftkit.text.vocabulary import decode_entries

EXAMPLE_BUDGET = 300_000  # characters of the page, at each example's excerpt plus EXAMPLE_OVERHEAD
EXAMPLE_OVERHEAD = 60
MAX_EXAMPLES_PER_PAIR = 25
MOST_CONFIDENT_COUNT = 50  # these errors are selected, whatever their pairs
MAX_EXCERPT_LENGTH = 300
MIN_RELATIVE_TOTAL = 0.15  # of a responsible word, as a fraction of the largest total
HIGHLIGHT_LEVELS = 3  # a contribution below 1 / (HIGHLIGHT_LEVELS + 1) of the largest has level 0


class Segment(NamedTuple):
    """A substring of a line. A positive contribution favors the predicted label over the gold."""

    text: str
    contribution: float


def find_misclassifications(batch: LabeledBatch, ranked: Ranked) -> list[Misclassification]:
    """Return the lines whose top prediction is incorrect. Their `text` includes the labels."""
    top_ids, names = ranked.ids[:, :1], batch.label_names
    offsets = batch.gold_rows.searchsorted(np.arange(len(batch.lines) + 1))
    return [
        Misclassification(
            ranked.scores.item(row, 0),
            names[top_ids.item(row)],
            [names[gold_id] for gold_id in batch.gold_ids[offsets[row] : offsets[row + 1]]],
            decode_text(batch.lines.get_bytes(row)),
        )
        for row in np.flatnonzero((top_ids >= 0) & ~batch.is_gold(top_ids)).tolist()
    ]


def select_examples(errors: Iterable[Misclassification]) -> list[Misclassification]:
    """Return the most confident errors of each (gold, predicted) pair, most confident first.

    Pairs get examples in proportion to their error counts: the error of rank r in a pair of n
    errors has the priority n / r (the D'Hondt method).
    """
    errors = sorted(errors, key=lambda error: -error.probability)
    indices_by_pair = defaultdict(list)
    for index, error in enumerate(errors):
        indices_by_pair[error.gold[0], error.predicted].append(index)
    priorities = {
        index: len(indices) / rank
        for indices in indices_by_pair.values()
        for rank, index in enumerate(indices[:MAX_EXAMPLES_PER_PAIR], 1)
    }
    selected, size = set(range(min(MOST_CONFIDENT_COUNT, len(errors)))), 0
    for index in sorted(priorities, key=priorities.__getitem__, reverse=True):
        size += min(len(errors[index].text), MAX_EXCERPT_LENGTH) + EXAMPLE_OVERHEAD
        if size > EXAMPLE_BUDGET:
            break
        selected.add(index)
    return [errors[index] for index in sorted(selected)]


def _split_word(word: str, tokens: list[Segment]) -> Iterator[Segment]:
    """Split `word` as normalization did, unless that changed its length."""
    offsets = [0, *accumulate(len(token.text) for token in tokens)]
    if offsets[-1] != len(word):
        yield Segment(word, sum(token.contribution for token in tokens))
        return
    for (start, end), token in zip(pairwise(offsets), tokens, strict=True):
        yield Segment(word[start:end], token.contribution)


def attribute_error(
    classifier: Classifier, text: str, predicted: str, gold: str | None
) -> list[Segment]:
    """Split `text`, without its labels, by contribution to score(predicted) - score(gold).

    A word n-gram's contribution is divided equally among its words. That of `</s>`, which
    includes the prior, is omitted. `gold` is None if the model lacks that label.
    """
    embedder = classifier.embedder
    label_ids = classifier.resolve_label_ids([predicted, gold] if gold else [predicted])
    weight_difference = np.subtract.reduce(classifier.get_label_weights(label_ids))
    tokens, spans, scores = compute_term_scores(classifier, text, weight_difference)
    contributions = [0.0] * len(tokens)
    for (first, count), score in zip(spans, scores.tolist(), strict=True):
        for index in range(first, first + count):
            contributions[index] += score / count

    words = split_tokens(compile_label_pattern(embedder.weights.options.label).sub("", text))
    normalized, word_indices = embedder.normalize_texts(words).find_tokens()
    word_tokens: list[list[Segment]] = [[] for _ in words]
    index = 0
    for token, word_index in zip(decode_entries(normalized), word_indices.tolist(), strict=True):
        if index < len(tokens) - 1 and token == tokens[index]:  # otherwise the model ignores it
            word_tokens[word_index].append(Segment(token, contributions[index]))
            index += 1
    return [
        segment
        for word, segments in zip(words, word_tokens, strict=True)
        for segment in (Segment(" ", 0), *_split_word(word, segments))
    ][1:]


def create_excerpt(segments: list[Segment]) -> list[str | tuple[str, int]]:
    """Return the text around the largest contribution, with highlights as (text, signed level)."""
    if not segments:
        return []
    offsets = [0, *accumulate(len(segment.text) for segment in segments)]
    peak = max(range(len(segments)), key=lambda index: segments[index].contribution)
    start = max(min(offsets[peak] - MAX_EXCERPT_LENGTH // 2, offsets[-1] - MAX_EXCERPT_LENGTH), 0)
    end = start + MAX_EXCERPT_LENGTH
    scale = (HIGHLIGHT_LEVELS + 0.99) / (max(abs(s.contribution) for s in segments) or 1)
    spans = [("…", 0)] if start else []
    for (text, contribution), offset in zip(segments, offsets, strict=False):
        if offset + len(text) > start and offset < end:
            spans.append((text[max(start - offset, 0) : end - offset], int(scale * contribution)))
    if offsets[-1] > end:
        spans.append(("…", 0))
    runs = (("".join(s[0] for s in run), level) for level, run in groupby(spans, itemgetter(1)))
    return [(text, level) if level else text for text, level in runs]


def find_responsible_words(examples: Iterable[list[Segment]], count: int) -> list[str]:
    """Return the words with the largest positive total contribution to the errors."""
    totals: dict[str, float] = defaultdict(float)
    for segments in examples:
        for text, contribution in segments:
            totals[text.lower()[:MAX_EXCERPT_LENGTH]] += contribution
    words = sorted(totals, key=totals.__getitem__, reverse=True)[:count]
    return [word for word in words if totals[word] > max(totals[words[0]], 0) * MIN_RELATIVE_TOTAL]
