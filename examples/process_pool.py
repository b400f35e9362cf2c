"""One model in a pool of processes, which all map the same file.

python examples/process_pool.py lid.176.ftz text.txt
"""

import sys
from collections import Counter
from functools import partial
from itertools import batched
from multiprocessing import get_context
from pathlib import Path

import ftkit


def count_labels(model: ftkit.Model, texts: tuple[str, ...]) -> Counter[str]:
    return Counter(label for text in texts for label in model.predict(text)[0])


if __name__ == "__main__":
    model, lines = ftkit.load_model(sys.argv[1]), Path(sys.argv[2]).read_text().splitlines()
    batches = batched(lines, 1000, strict=False)
    with get_context("spawn").Pool() as pool:
        print(sum(pool.imap(partial(count_labels, model), batches), Counter()).most_common(10))
