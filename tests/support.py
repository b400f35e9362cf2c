"""Synthetic text, and helpers that run ftkit, fastText and gensim."""

import json
import os
import random
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from xopen import xopen

TOPICS = {
    "fruit": "apple pear plum cherry mango ripe juicy orchard peel café",
    "tools": "hammer wrench drill chisel bolt rusty workshop sharpen nail größe",
    "sea": "whale wave harbour sailor anchor salty tide reef shark море",
    "music": "violin chord melody drummer choir loud concert rhythm tune 音楽",
}
COMMON = ["the", "a", "of", "and", "is", "with", "very", "some"]
ENDINGS = ["", "", "s", "ing", "ed", "er", "ly", "ness"]

needs_fasttext = pytest.mark.skipif(
    not shutil.which("fasttext"), reason="needs the fastText binary"
)

# gensim has no build for the supported Python versions, so it runs in another interpreter.
ORACLES = Path(os.environ.get("FTKIT_ORACLES") or Path(__file__).parent.parent / ".bench/oracles")
GENSIM_SCRIPT = """
import json, sys
from gensim.models import KeyedVectors
from gensim.models.fasttext import load_facebook_vectors

path, words = json.load(sys.stdin)
load = KeyedVectors.load_word2vec_format if path.endswith(".vec") else load_facebook_vectors
model = load(path)
vectors = model.vectors if words is None else model[words]
json.dump([model.index_to_key, vectors.tolist()], sys.stdout)
"""
needs_gensim = pytest.mark.skipif(
    not (ORACLES / "installed").exists(), reason="needs gensim: run `make oracles`"
)


def generate_sentence(topic, rng):
    words = TOPICS[topic].split()
    return " ".join(
        rng.choice(words) + rng.choice(ENDINGS)
        if i == 0 or rng.random() < 0.6
        else rng.choice(COMMON)
        for i in range(rng.randint(5, 14))
    )


def generate_examples(count, seed, topics=tuple(TOPICS)):
    rng = random.Random(seed)
    return [(topic, generate_sentence(topic, rng)) for topic in rng.choices(topics, k=count)]


def format_labeled_lines(pairs):
    return "".join(f"__label__{topic} {text}\n" for topic, text in pairs)


def write_data_files(directory):
    (directory / "train.txt").write_text(format_labeled_lines(generate_examples(2000, seed=1)))
    (directory / "test.txt").write_text(format_labeled_lines(generate_examples(300, seed=2)))
    corpus = "".join(f"{text}\n" for _, text in generate_examples(6000, seed=3))
    (directory / "corpus.txt").write_text(corpus)


def get_topic(word):
    return next((t for t, stems in TOPICS.items() if word.startswith(tuple(stems.split()))), None)


def compute_topic_purity(model):
    """Return the fraction of the topic words' nearest neighbors that have the same topic."""
    return np.mean(
        [
            get_topic(neighbor) == get_topic(word)
            for word in filter(get_topic, model.words)
            for _, neighbor in model.get_nearest_neighbors(word, 20)
        ]
    )


def build_command(*args):
    return [sys.executable, "-m", "ftkit", *map(str, args)]


def run_command(*args, stdin=b"", **options):
    stdin = stdin.encode() if isinstance(stdin, str) else stdin
    return subprocess.run(
        build_command(*args), input=stdin, capture_output=True, timeout=300, **options
    )


def run_ftkit(*args, stdin=b"", **options):
    process = run_command(*args, stdin=stdin, **options)
    assert process.returncode == 0, process.stderr.decode()
    return process.stdout.decode(errors="surrogateescape")


def run_expecting_error(*args, stdin=b"", **options):
    """Return the error line of a command that must exit with status 1 and no traceback."""
    process = run_command(*args, stdin=stdin, **options)
    lines = process.stderr.decode().splitlines()
    assert process.returncode == 1, process.stderr.decode()
    assert "Traceback" not in process.stderr.decode()
    assert [line.startswith("ftkit: ") for line in lines] == [False] * (len(lines) - 1) + [True]
    return lines[-1]


def run_without_network(*args):
    """Run Python with no network but loopback, where the machine allows that."""
    prefix = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"]).returncode:
        prefix = []
    command = [*prefix, sys.executable, *map(str, args)]
    process = subprocess.run(command, capture_output=True, text=True, timeout=400)
    assert process.returncode == 0, process.stderr
    return process.stdout


def run_fasttext(*args, stdin=""):
    process = subprocess.run(
        ["fasttext", *map(str, args)],
        input=stdin.encode(),
        capture_output=True,
        check=True,
        timeout=300,
    )
    return process.stdout.decode()


def load_with_gensim(path, words=None):
    """Return the vocabulary that gensim reads from a .vec or fastText file, and the vectors of
    `words` (default: the whole vocabulary). Mark the calling test with `needs_gensim`."""
    process = subprocess.run(
        [ORACLES / "bin/python", "-I", "-c", GENSIM_SCRIPT],
        input=json.dumps([str(path), words]),
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert process.returncode == 0, process.stderr
    vocabulary, vectors = json.loads(process.stdout)
    return vocabulary, np.array(vectors, np.float32)


def parse_matrix(output, skip=0):
    return np.array([line.split()[skip:] for line in output.splitlines()], float)


def parse_predictions(output):
    """Return each line of `predict-prob` output as a dict from label to probability."""
    rows = map(str.split, output.splitlines())
    return [dict(zip(row[::2], map(float, row[1::2]), strict=True)) for row in rows]


def compute_fnv_hash(data):
    state = 2166136261
    for byte in data:
        state = (state ^ (byte | 0xFFFFFF00 * (byte >= 128))) * 16777619 % 2**32
    return state


def write_input_file(path, content):
    """Write text or bytes, compressed as the suffix of `path` says, and return `path`."""
    with xopen(path, "wb", threads=0) as file:
        file.write(content.encode() if isinstance(content, str) else content)
    return path


def read_table(page, table_id):
    """Return the text of each cell of a table on a Playwright page."""
    script = "rows => rows.map(row => Array.from(row.cells, cell => cell.textContent))"
    return page.locator(f"#{table_id} tbody tr").evaluate_all(script)


def generate_overlapping_lines(count, seed, label_ids, label_count):
    """Neighboring labels share keywords, so accuracy is well below 1."""
    rng = random.Random(seed)
    return [
        f"__label__{label} "
        + " ".join(f"k{round(rng.gauss(10 * label, 7)) % (10 * label_count)}" for _ in range(3))
        + "".join(f" w{int(rng.paretovariate(0.7))}" for _ in range(5))
        for label in rng.choices(label_ids, k=count)
    ]


@contextmanager
def expect_interrupt(trainer_class, get_last_step):
    """Expect the KeyboardInterrupt that a trainer raises at the step `get_last_step(trainer)`."""
    train_until = trainer_class.train_until

    def train_until_interrupt(trainer, step, *arguments):
        last_step = get_last_step(trainer)
        stats = train_until(trainer, min(step, last_step), *arguments)
        if trainer.completed_steps == last_step:
            raise KeyboardInterrupt
        return stats

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trainer_class, "train_until", train_until_interrupt)
        yield
