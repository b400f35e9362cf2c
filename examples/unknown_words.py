"""Nearest neighbors of out-of-vocabulary words, and the effect of subwords on known words.

python examples/unknown_words.py quora.txt
"""

import sys

import ftkit


def print_neighbors(model: ftkit.Model, word: str, typos: bool = False) -> None:
    print(
        f"{word:16}",
        *(neighbor for _, neighbor in model.get_nearest_neighbors(word, 5, typos=typos)),
    )


subword_model = ftkit.train_unsupervised(sys.argv[1], "cbow", dim=32, epoch=20)
word_model = ftkit.train_unsupervised(sys.argv[1], "cbow", dim=32, epoch=20, maxn=0)
for typos in False, True:
    print("Unknown words, with -typos" if typos else "Unknown words")
    for word in "coffeee", "learnig", "blockchainify", "unfriendliness", "pyhton":
        print_neighbors(subword_model, word, typos)
for name, model in {"With subwords": subword_model, "Without subwords": word_model}.items():
    print(name)
    for word in "learn", "coffee", "india":
        print_neighbors(model, word)
