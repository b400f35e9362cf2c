"""UTF-8 validation by a finite automaton. Unlike `bytes.decode`, it allocates nothing, and runs
without the GIL."""

import numpy as np

from ftkit.kernels.native import U8, kernel
from ftkit.kernels.native.primitives import load_u64

# A state is the offset of its 6-bit field in an entry of TRANSITIONS. ERROR has no transition.
ERROR, START, NEEDS_1, NEEDS_2, NEEDS_3, AFTER_E0, AFTER_ED, AFTER_F0, AFTER_F4 = range(0, 54, 6)
STATE_MASK = 63
HIGH_BITS = 0x8080808080808080 - 2**64


def _build_transitions() -> np.ndarray:
    """Entry b packs each state's successor on the byte b. The ranges are those of RFC 3629."""
    transitions = np.zeros(256, np.int64)
    for state, first_byte, last_byte, successor in (
        (START, 0x00, 0x7F, START),
        (START, 0xC2, 0xDF, NEEDS_1),
        (START, 0xE0, 0xE0, AFTER_E0),
        (START, 0xE1, 0xEC, NEEDS_2),
        (START, 0xED, 0xED, AFTER_ED),
        (START, 0xEE, 0xEF, NEEDS_2),
        (START, 0xF0, 0xF0, AFTER_F0),
        (START, 0xF1, 0xF3, NEEDS_3),
        (START, 0xF4, 0xF4, AFTER_F4),
        (NEEDS_1, 0x80, 0xBF, START),
        (NEEDS_2, 0x80, 0xBF, NEEDS_1),
        (NEEDS_3, 0x80, 0xBF, NEEDS_2),
        (AFTER_E0, 0xA0, 0xBF, NEEDS_1),
        (AFTER_ED, 0x80, 0x9F, NEEDS_1),
        (AFTER_F0, 0x90, 0xBF, NEEDS_2),
        (AFTER_F4, 0x80, 0x8F, NEEDS_2),
    ):
        transitions[first_byte : last_byte + 1] |= successor << state
    return transitions


TRANSITIONS = _build_transitions()


@kernel
def is_valid_utf8(text: U8) -> int:
    """Return 1 if `text`, which needs no padding, is valid UTF-8, and otherwise 0."""
    state = START
    for start in range(0, len(text), 16):
        end = min(start + 16, len(text))
        is_skippable = end - start == 16 and state & STATE_MASK == START
        if not is_skippable or (load_u64(text, start) | load_u64(text, start + 8)) & HIGH_BITS:
            for offset in range(start, end):
                state = TRANSITIONS[text[offset]] >> (state & STATE_MASK)
    return 1 if state & STATE_MASK == START else 0
