"""The page of `test -html`, in headless Chromium."""

import subprocess
import sys

import pytest
from scipy.stats import binomtest
from support import format_labeled_lines, generate_examples, read_table, run_ftkit

import ftkit
from ftkit.evaluation.calibration import evaluate_calibration

# Every fourth label is replaced, and two-word texts have a wide range of probabilities.
LINES = format_labeled_lines(
    ("sea" if index % 4 == 0 else topic, " ".join(text.split()[:2]))
    for index, (topic, text) in enumerate(generate_examples(200, 8))
).splitlines()
MARKUP_LABEL = '</script><img/src="x"/onerror=alert(1)>{{7*7}}'
MARKUP_TEXT = "whale <!--<script> </ScRiPt><b>alert('&amp;')</b>"

pytestmark = pytest.mark.filterwarnings("ignore:.*are not in the model")


@pytest.fixture
def page(open_page, classifier):
    return open_page(classifier.html_report(LINES))


@pytest.fixture(scope="module")
def many_labels_html():
    lines = [f"__label__label{index} w{index}" for index in range(1100)]
    model = ftkit.train_supervised(lines, dim=8, epoch=1, verbose=0)
    return model.html_report([f"__label__label{i} w{i + 1} w{i + 2}" for i in range(1100)])


def parse_percent(text):
    return float(text.replace("–", "nan").removesuffix("%")) / 100


def assert_percentages(texts, expected):
    assert list(map(parse_percent, texts)) == pytest.approx(expected, abs=5.1e-4, nan_ok=True)


def read_metrics(page, *names):
    return [page.text_content(f"#{name}") for name in names]


def test_command_writes_the_page_of_the_api(classifier, classifier_path, tmp_path):
    path = tmp_path / "report.html"
    output = run_ftkit("test", classifier_path, "-", "-html", path, stdin="\n".join(LINES))
    assert output.startswith("N\t200\n")
    assert path.read_text("utf-8") == classifier.html_report(LINES)


def test_test_without_html_does_not_import_jinja(classifier_path, data_directory):
    script = (
        "import ftkit, sys; ftkit.load_model(sys.argv[1]).test(sys.argv[2]); print(*sys.modules)"
    )
    command = [sys.executable, "-c", script, classifier_path, data_directory / "test.txt"]
    assert "jinja2" not in subprocess.check_output(command, text=True).split()


def test_summary_matches_the_evaluation(page, classifier):
    calibration = evaluate_calibration(classifier.classifier, classifier.read_lines(LINES))
    expected = [
        classifier.scores(LINES).accuracy,
        calibration.reliability.expected_calibration_error,
    ]
    assert_percentages(read_metrics(page, "accuracy", "ece"), expected)
    assert page.text_content("#log-loss") == f"{calibration.log_loss:.3f}"


def test_accuracy_interval_is_wilsons(page, classifier):
    low, high = binomtest(classifier.scores(LINES).top1_correct_count, 200).proportion_ci(
        0.95, "wilson"
    )
    assert page.text_content("#accuracy-interval") == f"95% interval: {low:.1%} to {high:.1%}"


@pytest.mark.parametrize(("k", "initial_threshold"), [(1, 0.0), (1, 0.555), (-1, 0.123)])
def test_threshold_control_matches_test(k, initial_threshold, open_page, classifier):
    page = open_page(classifier.html_report(LINES, k, initial_threshold))
    thresholds = []
    for key in "Shift", "PageUp", "End", "ArrowLeft":
        page.press("#threshold-input", key)
        thresholds.append(threshold := float(page.text_content(".slider .threshold-value")))
        scores = classifier.scores(LINES, k, threshold)
        coverage = scores.confusion_counts.total() / len(LINES)
        actual = read_metrics(page, "precision", "recall", "coverage")
        assert_percentages(actual, [scores.precision, scores.recall, coverage])
        for name, _, _, *actual in read_table(page, "label-table"):
            assert_percentages(actual, [*scores.get_label_metrics(f"__label__{name}").values()])
    assert thresholds[0] == initial_threshold
    assert len(set(thresholds)) == 4


def test_preset_selects_the_lowest_threshold_with_its_precision(open_page, classifier):
    lines = format_labeled_lines([*generate_examples(150, 8), *[("new", "apple whale")] * 50])
    page = open_page(classifier.html_report(lines.splitlines()))
    page.get_by_role("button", name="95% precision").click()
    assert parse_percent(page.text_content("#precision")) >= 0.95
    page.press("#threshold-input", "ArrowLeft")
    assert parse_percent(page.text_content("#precision")) < 0.95


def test_pairs_match_the_confusions(page, classifier):
    expected = [
        [gold.removeprefix("__label__"), predicted.removeprefix("__label__"), str(count)]
        for gold, predicted, count in classifier.scores(LINES).get_top_confusions(99)
    ]
    assert [row[:3] for row in read_table(page, "pair-table")] == expected


def test_matrix_cell_opens_its_examples_and_responsible_words(open_page, classifier):
    lines = ["__label__sea ripe apple"] * 2 + ["__label__fruit the whale"]
    page = open_page(classifier.html_report(lines))
    page.locator(".cell", has_text="fruit → sea: 1").click()
    assert page.text_content("#pair-detail h3") == "fruit misclassified as sea"
    assert page.text_content("#pair-detail .examples bdi") == "the whale"
    assert page.text_content("#pair-detail .examples .predicted.level-3") == "whale"
    assert page.locator("#pair-detail p mark").first.text_content() == "whale"


def test_labels_are_sorted_and_selected_by_keyboard(page):
    page.focus("#label-table input")
    for key in "Tab", "Enter", *["Tab"] * 6, "Home", "ArrowDown":
        page.keyboard.press(key)
    assert [row[0] for row in read_table(page, "label-table")] == ["fruit", "music", "sea", "tools"]
    assert page.text_content("#label-detail h3") == "music"


def test_undefined_metrics_sort_last_in_both_directions(open_page, classifier):
    page = open_page(classifier.html_report(["__label__sea whale", "__label__tools apple"]))
    for expected in ["0.0%", "100.0%", "–", "–"], ["100.0%", "0.0%", "–", "–"]:
        page.locator("#label-table th button", has_text="Recall").click()
        assert [row[4] for row in read_table(page, "label-table")] == expected


def test_every_label_is_listed_and_searchable(open_page, many_labels_html):
    page = open_page(many_labels_html)
    page.locator("#label-table .scroll > button").click()
    assert len({row[0] for row in read_table(page, "label-table")}) == 1100
    page.fill("#label-table input", "LABEL 1099")
    assert [row[0] for row in read_table(page, "label-table")] == ["label1099"]


def test_page_is_small_with_many_labels(many_labels_html):
    assert len(many_labels_html) < 300_000


def test_linear_classifier_has_highlighted_examples(open_page, data_directory):
    model = ftkit.train_supervised(data_directory / "train.txt", architecture="linear", verbose=0)
    page = open_page(model.html_report(["__label__fruit The WHALE!"]))
    assert page.text_content("#pair-detail .examples .predicted.level-3") == "WHALE"


def test_perfect_classifier_has_no_confusions(open_page, classifier):
    page = open_page(classifier.html_report(["__label__sea whale wave tide"]))
    assert "No top prediction is incorrect" in page.text_content("#confusions")
    assert page.text_content("#precision") == "100.0%"


def test_unknown_labels_are_a_finding(open_page, classifier):
    page = open_page(classifier.html_report(["__label__new whale", "__label__new"]))
    assert "1 label in the test set but not in the model: new" in page.text_content("#findings")
    assert page.text_content("#log-loss") == "–"


def test_markup_stays_text(open_page, classifier):
    page = open_page(classifier.html_report([f"__label__{MARKUP_LABEL} {MARKUP_TEXT}"]))
    assert read_table(page, "error-table")[0][1:3] == [MARKUP_TEXT, MARKUP_LABEL]
    assert page.locator("img").count() == 0


def test_invalid_utf8_is_replaced(open_page, classifier):
    page = open_page(classifier.html_report(["__label__a\udcff whale \udcfe"]))
    assert read_table(page, "error-table")[0][1:3] == ["whale �", "a�"]


def test_policy_blocks_an_injected_script(open_page, shared_page, classifier):
    injected = "<script>document.title = 'injected'</script></main>"
    page = open_page(classifier.html_report(LINES).replace("</main>", injected))
    assert page.title() == "Classifier report"
    assert "Content Security Policy" in shared_page[1].pop()


def test_theme_can_be_selected(page):
    colors = set()
    for theme in "light", "dark":
        page.select_option("#theme", theme)
        colors.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(colors) == 2


def test_top1_accuracy_includes_lines_on_which_the_model_abstains():
    lines = ["__label__a pear"] * 10 + ["__label__a tide"] * 6 + ["__label__b tide"] * 4
    model = ftkit.train_supervised(lines * 30, thread=1, verbose=0)
    assert model.scores(lines, minPrecision=0.95).coverage == 0.5
    assert '<b id="accuracy">80.0%</b>' in model.html_report(lines, minPrecision=0.95)
