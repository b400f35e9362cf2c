"""The `-normalize` steps, applied identically to training text and to every query.

A kernel replaces each code point from a lazily filled table. A text with a context-dependent code
point, such as a combining accent or a final sigma, is first folded with `unicodedata`.
"""

import re
import unicodedata
from functools import cache

import numpy as np

from ftkit.kernels import normalize as kernels
from ftkit.kernels.tokenizer import NEWLINE, PADDING_BYTES
from ftkit.options import NORMAL_FORMS
from ftkit.text.string_array import (
    PADDING,
    StringArray,
    compile_label_pattern,
    decode_text,
    encode_text,
    pad_bytes,
)

INVISIBLE_SPACES = "\u200b\u180e\ufeff"
CJK = (  # compiled on first use, which takes milliseconds
    "[\u2e80-\u2fdf\u3005-\u3007\u3040-\u30ff\u3100-\u312f\u31f0-\u31ff\u3400-\u4dbf"
    "\u4e00-\u9fff\uf900-\ufaff\uff66-\uff9f\U00020000-\U000323af]"
)


@cache
def _list_composing_marks() -> frozenset[str]:
    """Return the second elements of canonical decompositions."""
    pairs = (unicodedata.decomposition(chr(point)).split() for point in range(0xC0, 0x1E000))
    code_points = (int(pair[1], 16) for pair in pairs if len(pair) == 2 and pair[0][0] != "<")
    return frozenset(map(chr, code_points))


def _composes_with_previous(character: str) -> bool:
    """U+1161 to U+11C2 are the Hangul vowels and final consonants."""
    is_mark = unicodedata.category(character)[0] == "M"
    return "\u1161" <= character <= "\u11c2" or (is_mark and character in _list_composing_marks())


class Normalizer:
    def __init__(self, steps: str, label_prefix: str) -> None:
        self._steps = steps.split(",")
        self._form = next((step.upper() for step in self._steps if step in NORMAL_FORMS), "")
        self._prefix = label_prefix
        self._table = np.zeros(0x110000, np.int64)
        prefix = pad_bytes(encode_text(label_prefix))
        self._kernel_table = kernels.NormalizationTable(table=self._table, label_prefix=prefix)
        self._fill_table(bytes(range(128)))

    def normalize_text(self, text: bytes) -> bytes:
        """Normalize a text. Both it and the result end with PADDING."""
        is_folded = False
        while True:
            output = bytes(kernels.MAX_EXPANSION * len(text))
            size = kernels.normalize_text.call_unchecked(
                self._kernel_table.address, text, is_folded, output
            )
            if size >= 0:
                return output[: size + PADDING_BYTES]
            if size == kernels.NEEDS_CONTEXT:
                text, is_folded = self._fold_words(text[:-PADDING_BYTES]) + PADDING, True
            else:
                self._fill_table(text)

    def normalize_batch(self, texts: StringArray) -> StringArray:
        capacity = kernels.MAX_EXPANSION * int(texts.lengths.sum()) + PADDING_BYTES
        output = StringArray(np.empty(capacity, np.uint8), *np.empty((2, len(texts)), np.int64))
        statuses = np.empty(len(texts), np.int64)
        kernels.normalize_batch(self._kernel_table, texts.spans, output.spans, statuses)
        if (needs_entry := statuses == kernels.NEEDS_ENTRY).any():
            self._fill_table(texts[needs_entry].to_terminated_bytes(0))
            return self.normalize_batch(texts)
        if not len(fallback_indices := np.flatnonzero(statuses < 0)):
            return output
        fallback_texts = StringArray.from_strings(
            self.normalize_text(text + PADDING)[:-PADDING_BYTES] for text in texts[fallback_indices]
        )
        used_bytes = output.ends[-1]
        output.starts[fallback_indices], output.ends[fallback_indices] = (
            fallback_texts.starts + used_bytes,
            fallback_texts.ends + used_bytes,
        )
        return StringArray(
            np.concatenate([output.data[:used_bytes], fallback_texts.data]),
            output.starts,
            output.ends,
        )

    def normalize_chunk(self, data: bytes) -> bytes:
        """Normalize lines, of which the last may be unterminated."""
        return self.normalize_batch(
            StringArray.from_terminated_bytes(data + b"\n")
        ).to_terminated_bytes(NEWLINE)[:-1]

    def _fold_words(self, text: bytes) -> bytes:
        parts = compile_label_pattern(self._prefix).split(decode_text(text))
        parts[::2] = map(self._fold_text, parts[::2])  # the odd parts are labels
        return encode_text("".join(parts))

    def _fold_text(self, text: str) -> str:
        text = unicodedata.normalize(self._form, text) if self._form else text  # type: ignore[arg-type]
        return text.lower() if "lower" in self._steps else text

    def _separate_character(self, character: str) -> str:
        steps, category = self._steps, unicodedata.category(character)[0]
        if "spaces" in steps and (character.isspace() or character in INVISIBLE_SPACES):
            return " "
        is_token = ("punctuation" in steps and category in "PS") or (
            "cjk" in steps and re.match(CJK, character)
        )
        return f" {character} " if is_token else character

    def _fill_table(self, text: bytes) -> None:
        for character in set(text.decode(errors="ignore")):
            if not self._table[ord(character)]:
                self._table[ord(character)] = self._compute_entry(character)

    def _compute_entry(self, character: str) -> int:
        """Return `replacement bytes | length << 56 | flags`, which is never 0."""
        folded, flags = self._fold_text(character), 0
        data = "".join(map(self._separate_character, folded)).encode()
        if len(data) > kernels.MAX_REPLACEMENT_BYTES:  # each code point of `folded` fits
            data, flags = character.encode(), kernels.CONTEXTUAL
        if (self._form and _composes_with_previous(folded[0])) or (
            character == "Σ" and "lower" in self._steps
        ):
            flags |= kernels.CONTEXTUAL
        if self._form and any(map(unicodedata.combining, unicodedata.normalize("NFD", folded))):
            flags |= (
                kernels.COMBINING_MARK if unicodedata.combining(folded[0]) else kernels.ACCENTED
            )
        return int.from_bytes(data, "little") | len(data) << 56 | flags


@cache
def get_normalizer(steps: str, label_prefix: str) -> Normalizer | None:
    return Normalizer(steps, label_prefix) if steps else None
