"""Sample records, and shard I/O for the tests of score and embed."""

import json
from pathlib import Path

from support import generate_examples
from xopen import xopen

EXAMPLES = generate_examples(60, seed=6)
TEXTS = [text for _, text in EXAMPLES]
# Members that parsing and serializing again would change.
FRAGILE_MEMBERS = (
    '"big":123456789012345678901234567890, "f": 1.10, "e":1E400,"n":NaN,"s":"\\u00e9\\ud83d"'
)
LINES = [
    f'{{"id": {index}, {FRAGILE_MEMBERS},"text":{json.dumps(text)} }}'
    for index, text in enumerate(TEXTS)
]


def write_lines(path, lines=LINES, codec=None):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with xopen(path, "w", threads=0, format=codec) as file:
        file.writelines(f"{line}\n" for line in lines)
    return path


def read_lines(path):
    with xopen(path, threads=0) as file:
        return file.read().splitlines()


def read_ids(path):
    return [json.loads(line)["id"] for line in read_lines(path)]


def list_outputs(directory):
    """Return the relative path of every file outside .ftkit, temporary files included."""
    paths = (path.relative_to(directory) for path in Path(directory).rglob("*") if path.is_file())
    return sorted(str(path) for path in paths if ".ftkit" not in path.parts)
