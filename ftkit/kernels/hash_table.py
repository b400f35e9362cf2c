"""A hash table from words to ids, with linear probing."""

from ftkit.kernels.native import I32, I64, U8, Struct, inline, kernel, noinline
from ftkit.kernels.native.primitives import (
    get_address,
    multiply_add,
    prefetch,
    shift_right,
    store_u64,
)
from ftkit.kernels.rng import GOLDEN_RATIO_64, HASH_MULTIPLIER
from ftkit.kernels.tokenizer import (
    NEWLINE,
    UINT32_MASK,
    Spans,
    find_token_end,
    get_span,
    is_separator,
    load_masked_u64,
    starts_with,
)


class WordIndex(Struct):
    """Word i is `text[offsets[i] : offsets[i + 1] - 1]`, followed by a NUL.

    The load factor is at most 1/2. Before a kernel adds words, the caller reserves capacity for
    them in all three arrays.
    """

    text: U8
    offsets: I64
    slots: I64  # 0 if empty, else the hash's high 32 bits (the tag) | word id + 1
    mask: int  # the slot count - 1; the count is a power of 2
    size: int  # the word count


@inline
def hash_word(word: U8) -> int:
    """A multiplicative hash that is never stored. Words of up to 16 bytes take no branch."""
    state = multiply_add(
        load_masked_u64(word, 0),
        GOLDEN_RATIO_64,
        multiply_add(load_masked_u64(word, 8), HASH_MULTIPLIER, 0),
    )
    for offset in range(16, len(word), 8):
        state = multiply_add(
            state ^ shift_right(state, 32), HASH_MULTIPLIER, load_masked_u64(word, offset)
        )
    return multiply_add(state ^ shift_right(state, 32), GOLDEN_RATIO_64, 0)


@inline
def get_word(index: WordIndex, word_id: int) -> U8:
    return index.text[index.offsets[word_id] : index.offsets[word_id + 1] - 1]


@inline
def _are_equal(a: U8, b: U8) -> bool:
    if len(a) != len(b) or (load_masked_u64(a, 0) ^ load_masked_u64(b, 0)) | (
        load_masked_u64(a, 8) ^ load_masked_u64(b, 8)
    ):
        return False
    return len(a) <= 16 or starts_with(a, b)


@inline
def _get_home_slot(index: WordIndex, word: U8) -> tuple[int, int]:
    """The slot at which probing for `word` starts, and its tag."""
    tag = hash_word(word) & ~UINT32_MASK
    return shift_right(tag, 32) & index.mask, tag


@inline
def prefetch_word(index: WordIndex, word: U8) -> None:
    prefetch(get_address(index.slots[_get_home_slot(index, word)[0] :]))


@inline
def _probe_slots(index: WordIndex, word: U8) -> tuple[int, int, int]:
    """The word's id or -1, the slot that holds it or would hold it, and its tag."""
    slot, tag = _get_home_slot(index, word)
    while index.slots[slot]:
        word_id = (index.slots[slot] & UINT32_MASK) - 1
        if index.slots[slot] & ~UINT32_MASK == tag and _are_equal(get_word(index, word_id), word):
            return word_id, slot, tag
        slot = (slot + 1) & index.mask
    return -1, slot, tag


@inline
def find_word_id(index: WordIndex, word: U8) -> int:
    """The word's id, or -1."""
    return _probe_slots(index, word)[0]


@noinline
def _fill_slots(index: WordIndex) -> None:
    for word_id in range(index.size):
        _, slot, tag = _probe_slots(index, get_word(index, word_id))
        index.slots[slot] = tag | (word_id + 1)


@noinline
def _append_word(index: WordIndex, word: U8, slot: int, tag: int) -> None:
    """Insert a new word at the empty `slot`, and rehash into twice the slots if half are full."""
    start = index.offsets[index.size]
    for offset in range(0, len(word) + 1, 8):
        store_u64(index.text, start + offset, load_masked_u64(word, offset))
    index.size += 1
    index.offsets[index.size] = start + len(word) + 1
    index.slots[slot] = tag | index.size
    if 2 * index.size > index.mask:
        index.mask = 2 * index.mask + 1
        for slot in range(index.mask + 1):
            index.slots[slot] = 0
        _fill_slots(index)


@inline
def _find_or_add_word(index: WordIndex, word: U8) -> int:
    word_id, slot, tag = _probe_slots(index, word)
    if word_id >= 0:
        return word_id
    _append_word(index, word, slot, tag)
    return index.size - 1


@kernel
def build_index(index: WordIndex) -> None:
    """Fill the slots, which must be zero, from the words."""
    _fill_slots(index)


@inline
def _get_probe_sequence(index: WordIndex, words: Spans, i: int) -> I64:
    slot, _ = _get_home_slot(index, get_span(words, min(i, len(words.starts) - 1)))
    return index.slots[slot:]


@inline
def _prefetch_lookups(index: WordIndex, words: Spans, i: int) -> None:
    """Prefetch a lookup's three dependent loads (slot, offset, text) 24, 16 and 8 words ahead."""
    prefetch(get_address(_get_probe_sequence(index, words, i + 24)))
    distant_entry = _get_probe_sequence(index, words, i + 16)[0] & UINT32_MASK
    prefetch(get_address(index.offsets[max(distant_entry - 1, 0) :]))
    near_entry = _get_probe_sequence(index, words, i + 8)[0] & UINT32_MASK
    prefetch(get_address(index.text[index.offsets[max(near_entry - 1, 0)] :]))


@kernel
def lookup_words(index: WordIndex, words: Spans, should_add: bool, ids: I32) -> None:
    """Write each word's id to `ids`. An unknown word is added if `should_add`, else gets -1."""
    for i in range(len(ids)):
        _prefetch_lookups(index, words, i)
        ids[i] = (
            _find_or_add_word(index, get_span(words, i))
            if should_add
            else find_word_id(index, get_span(words, i))
        )


@kernel
def encode_tokens(text: U8, index: WordIndex, counts: I64, ids: I32) -> int:
    """Write the id of each token to `ids`, add it to `counts`, and return the number written.

    Unknown tokens are added to `index`. Id 0 must be `</s>`: it terminates each line that has a
    token, and is skipped where the text contains it. `ids` needs one spare element.
    """
    offset = written = line_start = 0
    while offset < len(text):
        if not is_separator(text[offset]):
            end = find_token_end(text, offset)
            word_id = _find_or_add_word(index, text[offset:end])
            counts[word_id] += word_id != 0
            ids[written] = word_id
            written += word_id != 0
            offset = end
        if offset < len(text) and text[offset] == NEWLINE and written > line_start:
            counts[0] += 1
            ids[written] = 0
            written = line_start = written + 1
        offset += 1
    return written


@kernel
def remap_ids(ids: I32, new_ids: I32, out: I32) -> int:
    """Write the non-negative values of `new_ids[ids]` to `out` and return their count.

    `out` may be `ids`.
    """
    written = 0
    for i in range(len(ids)):
        new_id = new_ids[ids[i]]
        out[written] = new_id
        written += new_id >= 0
    return written
