"""Validation of label tokens: labels that are joined to each other or to their text."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection

import numpy as np

from ftkit.errors import InputError
from ftkit.log import warn
from ftkit.options import Options
from ftkit.text.sources import TextChunk
from ftkit.text.string_array import StringArray, decode_text, encode_text
from ftkit.text.targets import DECIMAL_COMMA_NUMBER
from ftkit.text.vocabulary import decode_entries

LABEL_SPACE = b"\x1f"  # replaces a space inside a label while the label is a token in a line
LABEL_DELIMITER = re.compile("[,;|，]")
NON_ASCII_SPACE = re.compile("[\x85\xa0\u1680\u2000-\u200b\u2028\u2029\u202f\u205f\u3000]")
SEPARATOR = re.compile(f"{LABEL_DELIMITER.pattern}|{NON_ASCII_SPACE.pattern}")
MIN_DISTINCTIVE_PREFIX = 3  # a shorter prefix, such as "#", may occur inside a label


def _make_joined_text_error(subject: str, separator: str) -> InputError:
    return InputError(
        f"{subject} is joined to the following text by {separator!r}; "
        "separate them with a space, or read a table with -textField and -labelField"
    )


def _check_line_starts(chunk: TextChunk, prefix: bytes) -> None:
    data = chunk.data
    if b"\r" in data and (match := re.search(rb"\r(?<=[^\n]\r)" + re.escape(prefix), data)):
        raise InputError(
            f"{chunk.describe_line(match.start())} mixes CR and LF line terminators; "
            "convert the file with `tr '\\r' '\\n'`"
        )
    if b'"' in data and (offset := (b"\n" + data).find(b'\n"' + prefix)) >= 0:
        raise InputError(
            f"{chunk.describe_line(offset)} has a label inside quotes; "
            "remove them, or read a table with -textField and -labelField"
        )


def _check_detached_prefix(chunk: TextChunk, prefix: bytes, names: set[str]) -> None:
    """Reject `__label__ a` if the prefix alone is mostly followed by the name of another label."""
    matches = list(re.finditer(rb"(?<!\S)%b[ \t]+(\S+)" % re.escape(prefix), chunk.data))
    detached = [match for match in matches if decode_text(match[1]) in names]
    if 2 * len(detached) > len(matches):
        raise InputError(
            f"{chunk.describe_line(detached[0].start())} has a space between "
            f"{decode_text(prefix)} and the label's name; remove it"
        )


def check_labels(
    chunk: TextChunk, prefix: bytes, labels: StringArray, model_labels: Collection[str] = ()
) -> None:
    """Raise InputError for a line of `chunk` whose labels would be misread.

    `labels` are the chunk's distinct label tokens, other than `model_labels`.
    """
    if chunk.from_records:
        return
    _check_line_starts(chunk, prefix)
    prefix_text = decode_text(prefix)
    names = [label.removeprefix(prefix_text) for label in decode_entries(labels)]
    if "" in names:
        model_names = (label.removeprefix(prefix_text) for label in model_labels)
        _check_detached_prefix(chunk, prefix, {*names, *model_names})
    joined_names = "\0".join(names)
    if prefix_text not in joined_names and not SEPARATOR.search(joined_names):
        return
    boundary = "." if len(prefix_text) >= MIN_DISTINCTIVE_PREFIX else SEPARATOR.pattern
    second_prefix = re.compile(f"(?:{boundary}){re.escape(prefix_text)}")
    model_label_set, model_text = set(model_labels), "".join(model_labels)

    def describe_line(name: str) -> str:
        return chunk.describe_line(max(chunk.data.find(prefix + encode_text(name)), 0))

    for name in names:
        if second_prefix.search(name):
            raise InputError(f"{describe_line(name)} joins two labels; separate them with a space")
        match = SEPARATOR.search(name)
        is_model_label = match and prefix_text + name[: match.start()] in model_label_set
        if match and is_model_label and match[0] not in model_text:
            raise _make_joined_text_error(f"{describe_line(name)} has a label that", match[0])


def check_corpus_labels(tokens: StringArray, token_counts: np.ndarray, options: Options) -> None:
    """Raise InputError if the labels of a whole corpus show that a separator is not part of them.

    `head|tail` is a valid label, so one token proves nothing. However, the tails of real labels
    form a closed set, whereas the first words of texts include many singletons and occur after
    several heads.
    """
    if options.textField or not options.task.is_supervised:
        return
    labels, token_ids = tokens.find_tokens(encode_text(prefix := options.label))
    names = (label.removeprefix(prefix) for label in decode_entries(labels))
    counts = dict(zip(names, token_counts[token_ids].tolist(), strict=True))
    if "" in counts and len(counts) > 1:
        warn(f"{prefix} occurs {counts['']:,} times without a name, and is learned as a label")
    splits: dict[str, tuple[str, str, str]] = {}
    for name, count in counts.items():
        if not (match := SEPARATOR.search(name)) or DECIMAL_COMMA_NUMBER.fullmatch(name):
            continue
        head, separator, tail = name.partition(match[0])
        if NON_ASCII_SPACE.match(separator) and (count == 1 or head in counts):
            raise _make_joined_text_error(f"the label in {prefix + name!r}", separator)
        if head and head in counts and not tail:
            raise InputError(
                f"the label {prefix + head!r} also occurs as {prefix + name!r}; "
                "separate labels with spaces only"
            )
        if all(part and part in counts for part in SEPARATOR.split(name)):
            raise InputError(
                f"the label {prefix + name!r} joins several labels; "
                f"start each with {prefix} and separate them with a space"
            )
        if head and tail:
            splits[name] = head, separator, tail
    if not splits:
        return
    heads = {head for head, _, _ in splits.values()}
    head_counts_by_tail = Counter(tail for _, _, tail in splits.values())
    total_count = sum(counts[name] for name in splits)
    singleton_count = sum(counts[name] == 1 for name in splits)
    shared_count = sum(
        counts[n] for n, (*_, tail) in splits.items() if head_counts_by_tail[tail] > 1
    )
    has_open_tails = 4 * singleton_count >= total_count or (
        4 * singleton_count >= len(splits) and 4 * shared_count >= total_count
    )
    has_few_heads = len(splits) >= 3 * len(heads) or any(counts.get(h, 0) > 1 for h in heads)
    name = min(splits, key=counts.__getitem__)
    if has_open_tails and has_few_heads:
        raise _make_joined_text_error(f"the label in {prefix + name!r}", splits[name][1])
    if singleton_count or has_few_heads:
        warn(f"{prefix + name!r} is learned as one label, including the part after the separator")


def warn_similar_labels(labels: list[str]) -> None:
    """Warn about labels that differ only in case, Unicode form or final punctuation."""
    first_spellings: dict[str, str] = {}
    for label in labels:
        key = unicodedata.normalize("NFKC", label).casefold().rstrip(".,;:")
        if (spelling := first_spellings.setdefault(key, label)) != label:
            return warn(f"{spelling!a} and {label!a} are learned as two different labels")
