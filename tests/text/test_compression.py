import io
import random
from compression import bz2, gzip, lzma, zstd
from itertools import product

import pytest

from ftkit.errors import InputError
from ftkit.text import compression
from ftkit.text.compression import detect_compression, open_compressed, open_decompressed

CODECS = {"gz": gzip, "bz2": bz2, "xz": lzma, "zst": zstd}
FIRST, SECOND = (random.Random(seed).randbytes(300).hex().encode() for seed in range(2))

for_each_codec = pytest.mark.parametrize("codec", CODECS)


def decompress(data, name="input"):
    with open_decompressed(io.BufferedReader(io.BytesIO(data)), name) as file:
        return file.read()


@pytest.mark.parametrize(
    ("codec", "padding"), [*product(["gz", "bz2", "xz"], [0, 4, 512]), ("zst", 0)]
)
@pytest.mark.parametrize("read_bytes", [7, 1 << 17])
def test_concatenated_streams_are_read_whole(codec, padding, read_bytes, monkeypatch):
    monkeypatch.setattr(compression, "READ_BYTES", read_bytes)
    streams = (CODECS[codec].compress(data) + bytes(padding) for data in (FIRST, b"", SECOND))
    assert decompress(b"".join(streams)) == FIRST + SECOND


@for_each_codec
def test_every_truncation_of_a_later_stream_is_rejected(codec):
    first, second = map(CODECS[codec].compress, (FIRST, SECOND))
    for size in range(1, len(second)):
        with pytest.raises(InputError, match="cannot decompress input"):
            decompress(first + second[:size])


@for_each_codec
@pytest.mark.parametrize("offset", [0, 30])
def test_corrupt_later_stream_is_rejected(codec, offset):
    second = bytearray(CODECS[codec].compress(SECOND))
    second[offset : offset + 4] = b"XXXX"
    with pytest.raises(InputError, match="cannot decompress"):
        decompress(CODECS[codec].compress(FIRST) + second)


@for_each_codec
def test_suffix_identifies_a_stream_with_a_damaged_header(codec):
    with pytest.raises(InputError, match="cannot decompress"):
        decompress(b"X" + CODECS[codec].compress(FIRST)[1:], f"input.{codec}")


def test_padded_zstd_is_rejected():
    with pytest.raises(InputError, match="cannot decompress"):
        decompress(zstd.compress(FIRST) + bytes(8) + zstd.compress(SECOND))


def test_zstd_may_start_with_a_skippable_frame():
    assert decompress(b"\x50\x2a\x4d\x18\1\0\0\0x" + zstd.compress(FIRST)) == FIRST


def test_text_that_starts_like_bzip2_is_not_decompressed():
    assert decompress(b"BZh9 is a token\n") == b"BZh9 is a token\n"


@for_each_codec
def test_written_stream_is_detected(codec, tmp_path):
    with open(tmp_path / "output", "wb") as file, open_compressed(file, codec) as writer:
        writer.write(FIRST)
    with open(tmp_path / "output", "rb") as file:
        assert detect_compression(file) == codec
        assert CODECS[codec].decompress(file.read()) == FIRST
