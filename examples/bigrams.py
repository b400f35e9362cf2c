"""A classifier with and without word bigrams, as in Joulin et al. (2017) on AG News.

python examples/bigrams.py ag.train ag.test
"""

import sys

import ftkit

train, test = sys.argv[1:]
for word_ngrams in 1, 2:
    model = ftkit.train_supervised(train, dim=10, lr=0.25, wordNgrams=word_ngrams)
    print(f"-wordNgrams {word_ngrams}  P@1 {model.test(test)[1]:.3f}")
