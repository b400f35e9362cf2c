import numpy as np
import pytest
from scipy.stats import spearmanr
from support import write_input_file

import ftkit
from ftkit.errors import InputError
from ftkit.evaluation.similarity import compute_spearman


@pytest.fixture
def evaluate_text(tmp_path):
    vectors = "a 1 0 0\nb 0 1 0\nc 1 0 1\nd -0.3 1 0.7\ne 1 0.1 0\n"
    model = ftkit.load_model(write_input_file(tmp_path / "model.vec", vectors))
    return lambda content: model.evaluate(write_input_file(tmp_path / "set", content))


def test_spearman_matches_scipy_with_ties():
    x, y = np.random.default_rng(0).integers(5, size=(2, 40))
    assert compute_spearman(x, y) == pytest.approx(spearmanr(x, y).statistic)


def test_pairs_are_ranked_by_cosine(evaluate_text):
    expected = {"spearman": pytest.approx(1), "pairs": 3, "unknown": 1}
    assert evaluate_text("a e 9\na c 5\na unknown 1\n") == expected


def test_section_named_like_a_total_is_counted_once(evaluate_text):
    sections = evaluate_text(": semantic\na b c d\na b c e\na b c unknown\n")["sections"]
    assert sections["semantic"] == {"accuracy": 0.5, "asked": 2, "skipped": 1}


@pytest.mark.parametrize(
    ("content", "message"), [("a x 1\n", "no vectors"), ("a b c x\n", "-limit")]
)
def test_set_without_a_usable_row_is_rejected(content, message, evaluate_text):
    with pytest.raises(InputError, match=message):
        evaluate_text(content)


def test_analogy_query_is_b_minus_a_plus_c(tmp_path):
    vectors = "a 1 0 0\nb 0 1 0\nc 0 0 1\nd -1 1 1\ne 1 -1 1\n"
    model = ftkit.load_model(write_input_file(tmp_path / "model.vec", vectors))
    result = model.evaluate(write_input_file(tmp_path / "set", "a b c d\n"))
    assert result["sections"]["all"]["accuracy"] == 1
