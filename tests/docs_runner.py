"""Run the code blocks of the documentation. As a script, update the output that the pages show.

The `sh` and `python` blocks of a page run in order, in one directory of synthetic input files. A
`text` block that follows one of them with only blank lines between is its expected stdout.
"""

import json
import math
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from support import format_labeled_lines, generate_examples, write_data_files

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
LINES = r"(?:(?!```).*\n)*"
CODE_BLOCK = re.compile(
    rf"^```(?P<language>sh|python)\n(?P<code>{LINES})```\n(?:\n*```text\n(?P<output>{LINES})```)?",
    re.MULTILINE,
)
TOKEN = re.compile(r"(?P<number>-?\d+(?:\.\d*)?(?:e[-+]?\d+)?)|\w+|\S")
ABSOLUTE_TOLERANCE, RELATIVE_TOLERANCE = 0.05, 0.1


def outputs_match(actual, expected):
    """Return whether two outputs have the same lines, words, punctuation and integers.

    Spacing within a line is ignored. A number with a decimal point or an exponent in either output
    may differ by ABSOLUTE_TOLERANCE or RELATIVE_TOLERANCE, whichever is larger, because trained
    weights depend on the CPU and the thread count.
    """

    def tokens_match(first, second):
        if not (first["number"] and second["number"]):
            return first[0] == second[0]
        if re.fullmatch(r"[-\d]+", first[0] + second[0]):
            return first[0] == second[0]
        return math.isclose(
            float(first[0]),
            float(second[0]),
            rel_tol=RELATIVE_TOLERANCE,
            abs_tol=ABSOLUTE_TOLERANCE,
        )

    actual_lines, expected_lines = (
        [list(TOKEN.finditer(line)) for line in text.splitlines()] for text in (actual, expected)
    )
    return list(map(len, actual_lines)) == list(map(len, expected_lines)) and all(
        all(map(tokens_match, *pair, strict=True))
        for pair in zip(actual_lines, expected_lines, strict=True)
    )


def write_input_files(directory):
    """Write the files that the documentation's commands read."""
    write_data_files(directory)
    pairs = generate_examples(200, seed=5)
    (directory / "crawl").mkdir()
    for name, text in {
        "more.txt": format_labeled_lines(pairs),
        "reviews.csv": "title,body,topic\n" + "".join(f"On,{t},{topic}\n" for topic, t in pairs),
        "ratings.csv": "text,score\n"
        + "".join(f"{t},{5 if topic == 'fruit' else 2}\n" for topic, t in pairs),
        "crawl/a.jsonl": "".join(json.dumps({"text": text}) + "\n" for _, text in pairs),
        "pairs.tsv": "apple\tpear\t9\napple\twhale\t2\nwhale\tshark\t8\nnail\ttune\t1\n",
        "analogies.txt": ": fruit\napple pear whale shark\n: gram1\napple apples whale whales\n",
    }.items():
        (directory / name).write_text(text)


def run_in_directory(directory, *command):
    """Return the stdout of `command`, with this environment's `ftkit` on PATH."""
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    process = subprocess.run(
        list(map(str, command)),
        cwd=directory,
        env=os.environ | {"PATH": search_path},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert process.returncode == 0, f"{command[-1]}\n{process.stderr}"
    return process.stdout


def refresh_outputs(markdown, directory):
    """Run every code block, and return `markdown` with each mismatched output replaced."""

    def refresh_block(block):
        shell = ["bash", "-eo", "pipefail"] if block["language"] == "sh" else [sys.executable]
        actual = run_in_directory(directory, *shell, "-c", block["code"])
        if block["output"] is None or outputs_match(actual, block["output"]):
            return block[0]
        lines = "".join(f"{line.rstrip()}\n" for line in actual.splitlines())
        return f"{markdown[block.start() : block.start('output')]}{lines}```"

    return CODE_BLOCK.sub(refresh_block, markdown)


def update_page(page):
    markdown = page.read_text()
    if all(block["output"] is None for block in CODE_BLOCK.finditer(markdown)):
        return
    with tempfile.TemporaryDirectory() as directory:
        write_input_files(Path(directory))
        refreshed = refresh_outputs(markdown, directory)
    if refreshed != markdown:
        page.write_text(refreshed)
        print(f"Updated {page}")


if __name__ == "__main__":
    for page in map(Path, sys.argv[1:] or PAGES):
        update_page(page)
