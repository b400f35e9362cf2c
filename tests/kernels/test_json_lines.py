import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ftkit.kernels.json_lines import REJECTED, extract_member_strings
from ftkit.kernels.tokenizer import PADDING_BYTES
from ftkit.text.string_array import StringArray, decode_text, encode_text

KEYS = StringArray.from_strings(["text", "added"])
TEXTS = st.text(st.sampled_from('ab "\\/\n\0é€😀'), max_size=40)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | TEXTS,
    lambda values: st.lists(values) | st.dictionaries(st.sampled_from(["text", "added"]), values),
    max_leaves=5,
)
LINES = st.builds(
    lambda before, text, after, is_ascii, separators: json.dumps(
        {"a": before, "text": text, "texts": after}, ensure_ascii=is_ascii, separators=separators
    ).encode(),
    VALUES,
    TEXTS,
    VALUES,
    st.booleans(),
    st.sampled_from([(",", ":"), (" ,\t", "\r: ")]),
)


def extract_texts(lines):
    """Return each line's text and the line up to its closing brace, or None if it is rejected."""
    spans = StringArray.from_strings(lines)
    starts, ends, brace_offsets = np.empty((3, len(lines)), np.int64)
    texts = StringArray(np.empty(spans.lengths.sum() + PADDING_BYTES, np.uint8), starts, ends)
    extract_member_strings(spans.spans, KEYS.spans, texts.spans, brace_offsets)
    return [
        None if offset == REJECTED else (text, spans.data[start:offset].tobytes())
        for text, start, offset in zip(texts, spans.starts, brace_offsets, strict=True)
    ]


@settings(max_examples=100)
@given(st.lists(LINES, min_size=1, max_size=3))
def test_valid_objects_are_accepted(lines):
    expected = [(json.loads(line)["text"].encode(), b" " + line[:-1]) for line in lines]
    assert extract_texts([b" " + line + b" \r" for line in lines]) == expected


@settings(max_examples=15)
@given(LINES)
def test_accepted_mutations_are_valid(line):
    mutations = [line[:offset] for offset in range(len(line))] + [
        line[:offset] + inserted + line[offset + deleted_count :]
        for offset in range(len(line) + 1)
        for inserted in (b"", *(bytes([byte]) for byte in b'{}[],:"\\u0d.eE-+\t\x0c\xff'))
        for deleted_count in (0, 1)
    ]
    for mutation, result in zip(mutations, extract_texts(mutations), strict=True):
        if result:
            assert result[0] == encode_text(json.loads(decode_text(mutation))["text"])


@pytest.mark.parametrize(
    "line",
    [
        b"{}",
        b'{"a": {"text": "a"}}',
        b'{"text": null}',
        b'{"text": "a", "text": "b"}',
        b'{"text": "a", "\\u0061dded": 1}',
        b'{"text": "\\ud83d a"}',
        b'{"text": "\\ude00\\ude00"}',
        b'{"text": "a"} {}',
        b'{"text": "a", "b": ' + b"[" * 70 + b"]" * 70 + b"}",
    ],
)
def test_unusual_objects_are_rejected(line):
    assert extract_texts([line]) == [None]
