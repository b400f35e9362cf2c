"""Plot the quality of word vectors against training time, compared with fastText.

python examples/quality_against_time.py corpus.txt plot.svg SET... [--peer SECONDS MODEL]
"""

import argparse
import time

import matplotlib.pyplot as plt
import numpy as np

import ftkit

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("corpus")
parser.add_argument("plot")
parser.add_argument("sets", nargs="+")
parser.add_argument("--peer", nargs=2, action="append", default=[], metavar=("SECONDS", "MODEL"))
args = parser.parse_args()


def compute_mean_score(model: ftkit.Model) -> float:
    """Return the mean of the word-pair scores and of the semantic and syntactic analogy scores."""
    scores = []
    for result in map(model.evaluate, args.sets):
        if "sections" in result:
            scores += [result["sections"][name]["accuracy"] for name in ("semantic", "syntactic")]
        else:
            scores.append(result["spearman"])
    return 100 * float(np.mean(scores))


points = []
for epoch_count in 1, 2, 5, 10, 20:
    start_time = time.perf_counter()
    model = ftkit.train_unsupervised(args.corpus, epoch=epoch_count, verbose=0)
    points.append((time.perf_counter() - start_time, compute_mean_score(model)))
    plt.annotate(f"  {epoch_count}", points[-1], va="top")
    print(f"-epoch {epoch_count}  {points[-1][0]:.1f} s  {points[-1][1]:.1f}")
plt.semilogx(*zip(*points, strict=True), "o-", label="ftkit skipgram, by epochs")
for seconds, path in args.peer:
    plt.plot(
        float(seconds), compute_mean_score(ftkit.load_model(path)), "s", label="fastText skipgram"
    )
plt.gca().set(xlabel="seconds", ylabel="mean score")
plt.legend(loc="lower right")
plt.rcParams["svg.fonttype"] = "none"
plt.savefig(args.plot, metadata={"Date": None})
