"""Format and parse decimal floats."""

import math

import numpy as np

from ftkit.kernels.native import U8, inline
from ftkit.kernels.native.primitives import (
    bitcast_to_int,
    divide_unsigned,
    leading_zeros,
    store_u64,
)

MAX_FLOAT_BYTES = 24  # the capacity that `format_float` needs
MINUS, PLUS, POINT, ZERO, LETTER_E = b"-+.0e"
ZEROS, ZERO_POINT, NAN, INFINITY = (
    int.from_bytes(text, "little") for text in (b"00000000", b"0.000000", b"nan", b"inf")
)
EXPONENT_BIAS = 80
POWERS_OF_TEN = np.array(
    [float(f"1e{power}") for power in range(-EXPONENT_BIAS, EXPONENT_BIAS + 1)]
)


@inline
def _unpack_digits(number: int) -> int:
    """The 8 decimal digits of `number`, one per byte, most significant in the lowest byte.

    SWAR division splits it into 2 x 4, 4 x 2 and 8 x 1 digits.
    """
    high = divide_unsigned(number, 10000)
    parts = high | (number - high * 10000) << 32
    high = (parts * 10486 >> 20) & 0x7F0000007F
    parts = high | (parts - high * 100) << 16
    high = (parts * 103 >> 10) & 0xF000F000F000F
    return high | (parts - high * 10) << 8


@inline
def format_float(out: U8, offset: int, value: float, precision: int) -> int:
    """Write a float32 as C's `%.{precision}g` does, for `precision <= 8`. Return the end offset."""
    bits = bitcast_to_int(value)
    out[offset] = MINUS
    offset += bits >> 31
    magnitude = float(abs(value))
    if not 0 < magnitude < math.inf:
        store_u64(out, offset, ZERO if magnitude == 0 else INFINITY if magnitude > 0 else NAN)
        return offset + (1 if magnitude == 0 else 3)
    exponent = ((bits >> 23 & 255) - 127) * 1233 >> 12  # log10(2) is 1233 / 4096
    while magnitude < POWERS_OF_TEN[EXPONENT_BIAS + exponent]:
        exponent -= 1
    exponent += magnitude >= POWERS_OF_TEN[EXPONENT_BIAS + exponent + 1]
    rounded = np.rint(magnitude * POWERS_OF_TEN[EXPONENT_BIAS + precision - 1 - exponent])
    if rounded == POWERS_OF_TEN[EXPONENT_BIAS + precision]:
        rounded, exponent = rounded / 10, exponent + 1
    digits = _unpack_digits(int(rounded * POWERS_OF_TEN[EXPONENT_BIAS + 8 - precision]))
    digit_count = 8 - (leading_zeros(digits) >> 3)  # without trailing zeros
    digits |= ZEROS
    if -4 <= exponent < 0:
        store_u64(out, offset, ZERO_POINT)
        store_u64(out, offset + 1 - exponent, digits)
        return offset + 1 - exponent + digit_count
    is_fixed_point = 0 <= exponent < precision
    integer_digits = exponent + 1 if is_fixed_point else 1
    store_u64(out, offset, digits)
    out[offset + integer_digits] = POINT
    store_u64(out, offset + integer_digits + 1, digits >> 4 * integer_digits >> 4 * integer_digits)
    offset += digit_count + 1 if digit_count > integer_digits else integer_digits
    if is_fixed_point:
        return offset
    out[offset], out[offset + 1] = LETTER_E, MINUS if exponent < 0 else PLUS
    out[offset + 2], out[offset + 3] = ZERO + abs(exponent) // 10, ZERO + abs(exponent) % 10
    return offset + 4


@inline
def _read_sign(text: U8, offset: int) -> tuple[int, int]:
    return 1 - 2 * (text[offset] == MINUS), offset + (
        (text[offset] == MINUS) | (text[offset] == PLUS)
    )


@inline
def _read_digits(text: U8, offset: int, number: float) -> tuple[float, int]:
    while offset < len(text) and 0 <= text[offset] - ZERO <= 9:
        number, offset = number * 10 + (text[offset] - ZERO), offset + 1
    return number, offset


@inline
def parse_float(text: U8) -> float:
    """The value of a decimal literal, or NaN if `text` is not one."""
    sign, start = _read_sign(text, 0)
    mantissa, offset = _read_digits(text, start, 0.0)
    digit_count, exponent = offset - start, 0.0
    if offset < len(text) and text[offset] == POINT:
        mantissa, end = _read_digits(text, offset + 1, mantissa)
        digit_count, exponent, offset = digit_count + end - offset - 1, offset + 1 - end, end
    if offset + 1 < len(text) and text[offset] | 32 == LETTER_E:
        exponent_sign, start = _read_sign(text, offset + 1)
        stated_exponent, offset = _read_digits(text, start, 0.0)
        digit_count, exponent = (
            digit_count * (offset > start),
            exponent + exponent_sign * stated_exponent,
        )
    if digit_count == 0 or offset != len(text):
        return math.nan
    return (
        sign
        * mantissa
        * POWERS_OF_TEN[EXPONENT_BIAS + int(min(max(exponent, -EXPONENT_BIAS), EXPONENT_BIAS))]
    )
