import json
from pathlib import Path

import numpy as np
import pytest
from support import parse_matrix

from ftkit.evaluation.similarity import compute_spearman

TEXTS = ["The ripe apple.", "A whale, and a shark!", ""]


def test_print_sentence_vectors_uses_flag_or_stored_pooling(cli, vectors, vectors_path):
    stdin = "".join(f"{text}\n" for text in TEXTS)
    output = cli.get_output("print-sentence-vectors", vectors_path, "-pooling", "sif", stdin=stdin)
    expected = vectors.get_sentence_vectors(TEXTS, pooling="sif")
    np.testing.assert_allclose(parse_matrix(output), expected, atol=1e-4)
    cli.get_output("convert", vectors_path, "sif.bin", "-pooling", "sif")
    assert cli.get_output("print-sentence-vectors", "sif.bin", stdin=stdin) == output
    assert json.loads(cli.get_output("info", "sif.bin", "-json"))["pooling"] == "sif"
    cli.get_output("convert", "sif.bin", "plain.bin", "-pooling", "none")
    assert Path("plain.bin").read_bytes() == vectors_path.read_bytes()


def test_embed_reruns_only_when_pooling_changes(cli, vectors, vectors_path):
    Path("a.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in TEXTS))
    runs = [(None, 0), ("mean", 1), ("sif", 0), ("sif", 1), (None, 0)]
    for pooling, skipped_count in runs:
        flags = ["-output", "out", "-json", *(["-pooling", pooling] if pooling else [])]
        summary = json.loads(cli.get_output("embed", vectors_path, "a.jsonl", *flags))
        assert summary["skipped"] == skipped_count
        expected = vectors.get_sentence_vectors(TEXTS, pooling=pooling)
        np.testing.assert_array_equal(np.load("out/a.npy"), expected)


def test_receipt_records_stored_pooling(cli, vectors_path):
    Path("a.jsonl").write_text('{"text": "apple"}\n')
    cli.get_output("convert", vectors_path, "sif.bin", "-pooling", "sif")
    cli.get_output("embed", "sif.bin", "a.jsonl", "-output", "out")
    (receipt,) = Path("out/.ftkit").glob("*.receipt")
    assert json.loads(receipt.read_text())["work"]["options"]["pooling"] == "sif"


@pytest.mark.parametrize("header", ["", "id,sentence1,sentence2,score\r\n"])
@pytest.mark.parametrize("pooling", [None, "mean"])
def test_eval_scores_sentence_pairs(cli, vectors, vectors_path, texts, header, pooling):
    first, second, scores = [f"So, {text}." for text in texts[:20]], texts[20:40], np.arange(20)
    rows = zip(first, second, scores, strict=True)
    lines = (f'{f"{s}," * bool(header)}"{a}",{b},{s}\r\n' for a, b, s in rows)
    Path("sts.csv").write_text(header + "".join(lines))
    arguments = "eval", vectors_path, "sts.csv", *(["-pooling", pooling] if pooling else [])
    pooling = pooling or "sif"
    a, b = (vectors.get_sentence_vectors(side, pooling=pooling) for side in (first, second))
    cosines = (a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
    assert json.loads(cli.get_output(*arguments, "-json"))["sts.csv"] == {
        "spearman": pytest.approx(compute_spearman(cosines, scores)),
        "pairs": 20,
        "unknown": 0,
        "pooling": pooling,
    }
    assert f"sts.csv: -pooling {pooling}" in cli.get_output(*arguments)
