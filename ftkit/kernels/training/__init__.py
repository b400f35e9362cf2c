"""Hogwild SGD kernels for skipgram, cbow and the classifier."""
