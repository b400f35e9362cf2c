"""The quality of each pooling, and of `plot`'s layout against scikit-learn's t-SNE."""

import csv
import random
import time

import numpy as np

import ftkit
from benchmarks.harness import Harness, print_row, read_lines
from benchmarks.vectors import train_english_model
from ftkit.evaluation.similarity import compute_spearman
from ftkit.plotting.layout import compute_layout, find_neighbors

LAYOUT_POINTS, SCORED_NEIGHBORS = 3000, 10


def benchmark_pooling(harness: Harness) -> None:
    from sklearn.feature_extraction.text import TfidfVectorizer

    path, pairs = train_english_model(harness), harness.get_data_file("en-stsb-dev")
    full = ftkit.load_model(path)
    models = {
        "full model": full,
        ".vec": ftkit.load_model(path.with_suffix(".vec")),
        "shrunk to 10 MB": full.shrink(0, budget="10MB"),
    }
    for name, model in models.items():
        for pooling in "mean", "sif":
            spearman = model.evaluate(pairs, pooling=pooling)["spearman"]
            print_row(f"STS, {name}, -pooling {pooling}", f"{100 * spearman:.1f}")
    first, second, scores = zip(*csv.reader(pairs.read_text("utf-8").splitlines()), strict=True)
    vectorizer = TfidfVectorizer().fit(first + second)
    cosines = vectorizer.transform(first).multiply(vectorizer.transform(second)).sum(axis=1)
    spearman = compute_spearman(np.ravel(cosines), np.array(scores, float))
    print_row("STS, TF-IDF fitted to the pairs", f"{100 * spearman:.1f}")


def benchmark_layout(harness: Harness) -> None:
    from sklearn.manifold import TSNE

    model = ftkit.load_model(train_english_model(harness))
    layouts = {
        "ftkit": lambda vectors: compute_layout(vectors, thread_count=harness.thread_count)[0],
        "scikit-learn": TSNE(random_state=0, n_jobs=harness.thread_count).fit_transform,
    }
    for name in "ag", "banking77":
        if not harness.is_selected(row_name := f"layout, {name}"):
            continue
        lines = read_lines(harness.get_data_file(f"{name}.train"))
        lines = random.Random(0).sample(lines, min(LAYOUT_POINTS, len(lines)))
        labels = np.array([line.split()[0] for line in lines])
        vectors = model.get_sentence_vectors(lines, pooling="sif")
        expected = compute_layout(vectors)[1][:, :SCORED_NEIGHBORS]  # also loads the kernels
        results = []
        for program, compute in layouts.items():
            start = time.process_time()
            coordinates = compute(vectors)
            seconds = time.process_time() - start
            actual = find_neighbors(coordinates)[0][:, :SCORED_NEIGHBORS]
            recall = (actual[:, :, None] == expected[:, None]).any(axis=2).mean()
            purity = (labels[actual] == labels[:, None]).mean()
            results.append(
                f"{program} {seconds:.1f} CPU s; recall {recall:.3f}; purity {purity:.3f}"
            )
        print_row(row_name, *results)
