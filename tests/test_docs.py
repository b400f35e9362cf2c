"""The documentation's code runs and shows its real output, and the examples run."""

import os
import re
import sys

import pytest
from docs_runner import (
    CODE_BLOCK,
    PAGES,
    ROOT,
    outputs_match,
    refresh_outputs,
    run_in_directory,
    write_input_files,
)
from support import run_without_network

import ftkit
from ftkit.cli.reference import render_reference

PAGES_WITH_CODE = [page for page in PAGES if CODE_BLOCK.search(page.read_text())]
# Each script's arguments, and a pattern of its expected output.
EXAMPLES = {
    "bigrams.py": ("train.txt test.txt", r"-wordNgrams 2  P@1 (1\.0|0\.9)"),
    "demo.py": ("", r"coroutine to finish -> __label__asyncio"),
    "from_fasttext.py": ("train.txt test.txt model.ftz", r"\(300, (1\.0|0\.9)"),
    "languages.sh": ("{classifier} corpus.txt", r"\d{4} fruit"),
    "process_pool.py": ("{classifier} corpus.txt", r"'__label__fruit', \d{4}"),
    "quality_against_time.py": ("corpus.txt plot.svg pairs.tsv", r"-epoch 20 .* s +-?\d"),
    "ray_data.py": ("{classifier} corpus.txt", r"'__label__fruit', \d{4}"),
    "rehashing.py": ("corpus.txt 1000", r"500 +0\.9\d+ +0\.9\d+ +(1\.0|0\.99)"),
    "shrink_published.py": ("{vectors} 100kB small.bin", r"kept .* cosine (1\.0|0\.9)"),
    "subwords.py": ("corpus.txt pairs.tsv analogies.txt", r"-maxn 6  analogies.txt  \d"),
    "unknown_words.py": ("corpus.txt", r"Without subwords\nlearn"),
}


@pytest.fixture
def docs_directory(tmp_path, monkeypatch):
    write_input_files(tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_command_reference_is_current():
    assert (ROOT / "docs/commands.md").read_text() == render_reference(), "run `make docs`"


@pytest.mark.parametrize("page", PAGES_WITH_CODE, ids=os.path.basename)
def test_code_blocks_run_and_match_shown_output(page, docs_directory):
    markdown = page.read_text()
    assert refresh_outputs(markdown, docs_directory) == markdown, "run `make docs`"


@pytest.mark.parametrize(
    ("actual", "expected", "is_match"),
    [
        ("P@1\t0.997\n", "P@1  1\n", True),
        ("[1.2e-05, 95.0]", "[0.01, 100.0]", True),
        ("P@1 0.8", "P@1 1", False),
        ("P@2 1", "P@1 1", False),
        ("N 301", "N 300", False),
        ("0.5", "-0.5", False),
        ("nan", "0.5", False),
        ("__label__sea", "__label__fruit", False),
        ("(1, 2)", "[1, 2]", False),
        ("a\nb", "a b", False),
        ("a\nb", "a", False),
    ],
)
def test_outputs_match_within_tolerance(actual, expected, is_match):
    assert outputs_match(actual, expected) == is_match


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        ("\n```text\nstale\n```", "\n```text\n0.50\n```"),
        ("```text\n```", "```text\n0.50\n```"),
        ("\n```text\n0.51\n```", "\n```text\n0.51\n```"),
        ("\nProse.\n\n```text\nother\n```", "\nProse.\n\n```text\nother\n```"),
    ],
)
def test_refresh_replaces_only_mismatched_output(shown, expected, tmp_path):
    code_block = "```sh\necho 0.50\n```\n"
    assert refresh_outputs(code_block + shown, tmp_path) == code_block + expected


@pytest.mark.parametrize("page", PAGES, ids=os.path.basename)
def test_relative_links_resolve(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = (page.parent / name if name else page).read_text()
        headings = re.findall(r"^#+ (.*)", target.lower(), re.MULTILINE)
        anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
        assert anchor in ["", *anchors], f"{name}#{anchor}"


@pytest.mark.parametrize("name", sorted(path.name for path in ROOT.glob("examples/*.*")))
def test_example_prints_expected_output(name, docs_directory, classifier_path, vectors_path):
    template, expected = EXAMPLES[name]
    arguments = template.format(classifier=classifier_path, vectors=vectors_path).split()
    script = ROOT / "examples" / name
    if name == "ray_data.py":
        output = run_without_network(script, *arguments)
    else:
        interpreter = "sh" if name.endswith(".sh") else sys.executable
        output = run_in_directory(docs_directory, interpreter, script, *arguments)
    assert re.search(expected, output), output


def test_changelog_has_current_version():
    assert f"## {ftkit.__version__}\n" in (ROOT / "CHANGELOG.md").read_text()
