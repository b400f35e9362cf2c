"""A damaged file is refused, or is at least safe to query."""

import contextlib
import os
import random

import pytest

import ftkit
from ftkit.errors import FtkitError
from ftkit.formats import safetensors

pytestmark = pytest.mark.filterwarnings("ignore::ftkit.FtkitWarning")
FUZZ_ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 300))  # `make test-bounds` runs more


@pytest.fixture(
    scope="module",
    params=[
        ("supervised", "ftkit", False),
        ("supervised", "fasttext", False),
        ("supervised", "ftkit", True),
        ("supervised", "fasttext", True),
        ("linear", "ftkit", False),
        ("linear", "ftkit", True),
        ("cbow", "fasttext", False),
    ],
    ids=str,
)
def content(request, tmp_path_factory):
    mode, format, is_quantized = request.param
    lines = [f"__label__{i % 3} w{i % 3} café{i % 5}" for i in range(30)]
    settings = dict(dim=3, loss="hs", minn=2, maxn=3, bucket=60, epoch=1, minCount=1, verbose=0)
    if mode == "linear":
        model = ftkit.train_supervised(lines, maxn=3, bucket=60, verbose=0)
    elif mode == "supervised":
        model = ftkit.train_supervised(lines, wordNgrams=2, **settings)
    else:
        model = ftkit.train_unsupervised(lines, mode, **settings)
    if is_quantized:
        model.quantize(cutoff=20, qnorm=True, qout=True, verbose=0)
    model.save_model(path := tmp_path_factory.mktemp("small") / "model", format)
    return path.read_bytes()


def run_queries(model):
    model.get_sentence_vector("w1 café2 unknown")
    model.get_nearest_neighbors("w1")
    model.get_subwords("café9")
    model.predict(["w1 café2 x", ""], -1)
    if model.weights.linear:
        model.strongest_words(2)


def test_a_truncated_file_is_refused(content):
    sizes = {*range(min(len(content), 1500)), *range(0, len(content), 37), len(content) - 1}
    for size in sizes:
        with pytest.raises(FtkitError, match="truncated" if size > 60 else None):
            ftkit.Model.from_bytes(content[:size])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_fuzzed_file_is_refused_or_safe(content, monkeypatch):
    """Checksums are bypassed, to reach the validation behind them. With FTKIT_BOUNDS_CHECK=1, a
    read out of bounds raises IndexError."""
    monkeypatch.setattr(safetensors, "_verify_crc", lambda *_: None)
    rng, loaded_count = random.Random(0), 0
    is_safetensors = safetensors.matches_magic(content)
    header_size = 8 + int.from_bytes(content[:8], "little") if is_safetensors else 600
    for _ in range(FUZZ_ROUNDS):
        changed = bytearray(content)
        for _ in range(rng.choice([1, 1, 2, 5])):
            header_offset = rng.randrange(min(len(content), header_size))
            offset = rng.choice(
                [header_offset, rng.randrange(len(content)), -rng.randrange(1, 200)]
            )
            digit = rng.choice(b"0123456789-") if chr(changed[offset]).isdigit() else 0
            changed[offset] = digit or rng.choice([0, 1, 0x7F, 0x80, 0xFF, rng.randrange(256)])
        if is_safetensors:
            crc = safetensors.compute_header_crc(changed[:header_size])
            changed[safetensors.HEADER_CRC_SPAN] = crc
        with contextlib.suppress(FtkitError):
            model = ftkit.Model.from_bytes(bytes(changed))
            loaded_count += 1
            run_queries(model)
    assert 0 < loaded_count < FUZZ_ROUNDS
