"""Counter-based random numbers, so that threads share no generator state."""

from ftkit.kernels.native import Matrix, inline, kernel
from ftkit.kernels.native.primitives import leading_zeros, multiply_add, shift_right

GOLDEN_RATIO_64 = 0x9E3779B97F4A7C15 - 2**64
HASH_MULTIPLIER = 0x2545F4914F6CDD1D
RANDOM_RANGE = 1 << 24  # of `extract_random_bits`


@inline
def hash_counter(seed: int, counter: int) -> int:
    """64 pseudorandom bits: a Weyl sequence through xorshift-multiply rounds, as in SplitMix64."""
    x = multiply_add(counter, GOLDEN_RATIO_64, seed)
    x = multiply_add(x ^ shift_right(x, 32), HASH_MULTIPLIER, 0)
    x = multiply_add(x ^ shift_right(x, 29), HASH_MULTIPLIER, 0)
    return x ^ shift_right(x, 32)


@inline
def step_lcg(state: int) -> int:
    """The next state of a linear congruential generator. Only its high bits are random."""
    return multiply_add(state, HASH_MULTIPLIER, GOLDEN_RATIO_64)


@inline
def extract_random_bits(state: int) -> int:
    """A uniform integer in [0, RANDOM_RANGE), from the high bits of `state`."""
    return shift_right(state, 40)


@inline
def permute_index(index: int, count: int, seed: int) -> int:
    """Element `index` of a pseudorandom permutation of `range(count)`, in constant memory.

    Each round is a bijection on integers with the bit length of `count`. A result of `count` or
    more is permuted again: cycle walking (Black and Rogaway, 2002).
    """
    bit_count = 64 - leading_zeros(count)
    while True:
        for round_index in range(3):
            index = multiply_add(index, HASH_MULTIPLIER, shift_right(seed, 16 * round_index)) & (
                (1 << bit_count) - 1
            )
            index ^= index >> ((bit_count + 1) >> 1)
        if index < count:
            return index


@kernel
def fill_uniform(matrix: Matrix, dim: int, seed: int, first_row: int) -> None:
    """Fill the first `dim` columns from U(-1/dim, 1/dim).

    Row i depends only on `seed` and `first_row + i`, so any partition gives the same matrix.
    """
    scale = 2 / dim / RANDOM_RANGE
    for row in range(len(matrix)):
        state, values = hash_counter(seed, first_row + row), matrix[row]
        for column in range(dim):
            state = step_lcg(state)
            values[column] = (extract_random_bits(state) - (RANDOM_RANGE - 1) / 2) * scale
