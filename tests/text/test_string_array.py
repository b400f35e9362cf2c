"""StringArray."""

from ftkit.text.string_array import StringArray


def test_a_strided_slice_can_be_passed_to_kernels():
    strings = StringArray.from_strings(["a", "b", "cd", "e"])[::2]
    assert bytes(strings.to_terminated_bytes(0)) == b"a\0cd\0"
