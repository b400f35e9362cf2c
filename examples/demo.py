"""Word vectors and a classifier, from the prose in Python's standard library. No download."""

import re
import sysconfig
from collections.abc import Iterator
from pathlib import Path

import ftkit

LIBRARY = Path(sysconfig.get_path("stdlib"))
PACKAGES = ("asyncio", "email", "logging", "unittest", "xml", "http", "multiprocessing")


def read_paragraphs(directory: Path) -> Iterator[str]:
    """Yield the docstrings and comments of the modules in `directory`."""
    for path in sorted(directory.rglob("*.py")):
        if {"site-packages", "test", "encodings"}.isdisjoint(path.relative_to(LIBRARY).parts):
            source = path.read_text(errors="ignore")
            for docstring, comment in re.findall(
                r'"""(.*?)"""|((?:# [^\n]*\n *)+)', source, re.DOTALL
            ):
                for paragraph in (docstring or comment).lower().split("\n\n"):
                    if len(words := re.findall("[a-z]+", paragraph)) > 5:
                        yield " ".join(words)


vectors = ftkit.train_unsupervised(read_paragraphs(LIBRARY), epoch=15)
for word in "socket", "integer", "directory", "exceptoin":
    print(
        f"{word:10} -> ",
        *(neighbor for _, neighbor in vectors.get_nearest_neighbors(word, 6, typos=True)),
    )

lines = [f"__label__{name} {text}" for name in PACKAGES for text in read_paragraphs(LIBRARY / name)]
classifier = ftkit.train_supervised([line for i, line in enumerate(lines) if i % 10])
print(f"Package of a paragraph: P@1 {classifier.test(lines[::10])[1]:.2f}")
for text in "wait for the coroutine to finish", "parse the mime headers of a message":
    (label,), (probability,) = classifier.predict(text)
    print(f"{text} -> {label} {probability:.2f}")
