"""The scikit-learn baseline: TF-IDF of words, bigrams and character n-grams, and a linear SVM.

linear_svm.py train TRAIN_FILE MODEL
linear_svm.py test TEST_FILE MODEL     prints P@1
linear_svm.py margins TEST_FILE MODEL NPZ_FILE
linear_svm.py audit TRAIN_FILE JOB_COUNT     prints cleanlab's label errors, as `ftkit audit` does
"""

import json
import pickle
import re
import sys
import unicodedata
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix, hstack
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer, TfidfVectorizer
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.svm import LinearSVC

LABEL = re.compile(r"__label__\S+")
HAN_OR_KANA = re.compile("[\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\U00020000-\U000323af]")
MAX_UNPRUNED_ROWS = 10_000  # above it, a bigram must occur in two rows
SVM_PARAMETERS = {"C": 0.5, "tol": 0.1, "random_state": 0}


class SpacingTable(dict):
    """A `str.translate` table that makes punctuation, symbols, Han and kana separate tokens."""

    def __missing__(self, code_point: int) -> str:
        character = chr(code_point)
        is_token = unicodedata.category(character)[0] in "PS" or HAN_OR_KANA.match(character)
        return self.setdefault(code_point, f" {character} " if is_token else character)


def read_examples(path: str) -> tuple[list[str], list[list[str]]]:
    lines, table = Path(path).read_bytes().decode(errors="replace").split("\n")[:-1], SpacingTable()
    texts = [unicodedata.normalize("NFKC", LABEL.sub("", line)).lower() for line in lines]
    return [text.translate(table) for text in texts], [LABEL.findall(line) for line in lines]


def fit_features(texts: list[str]) -> tuple[csr_matrix, tuple[Any, ...]]:
    """Return the features of `texts`, and the fitted transformers."""
    words = CountVectorizer(token_pattern=r"\S+", lowercase=False, ngram_range=(1, 2))
    word_counts = words.fit_transform(texts)
    if len(texts) > MAX_UNPRUNED_ROWS:  # `min_df` would also drop the rare words
        terms = words.get_feature_names_out()
        is_kept = np.array([" " not in term for term in terms]) | (word_counts.getnnz(axis=0) >= 2)
        word_counts = word_counts[:, is_kept]
        words.vocabulary_ = {term: index for index, term in enumerate(terms[is_kept])}
    word_tfidf = TfidfTransformer(sublinear_tf=True)
    characters = TfidfVectorizer(
        analyzer="char_wb", lowercase=False, ngram_range=(2, 5), min_df=2, sublinear_tf=True
    )
    blocks = [word_tfidf.fit_transform(word_counts), characters.fit_transform(texts)]
    return hstack(blocks, "csr"), (words, word_tfidf, characters)


def train_model(train_path: str, model_path: str) -> None:
    texts, labels = read_examples(train_path)
    (features, transformers), svm = fit_features(texts), LinearSVC(**SVM_PARAMETERS)
    binarizer = MultiLabelBinarizer(sparse_output=True)
    targets = binarizer.fit_transform(labels)
    if all(len(row) == 1 for row in labels):  # liblinear's own one-vs-rest loop is faster
        classifier = svm.fit(features, targets.indices)
    else:
        classifier = OneVsRestClassifier(svm).fit(features, targets)
    with open(model_path, "wb") as file:
        pickle.dump((*transformers, classifier, binarizer.classes_), file)


def compute_margins(texts: list[str], model_path: str) -> tuple[np.ndarray, np.ndarray]:
    words, word_tfidf, characters, classifier, classes = pickle.loads(Path(model_path).read_bytes())
    blocks = [word_tfidf.transform(words.transform(texts)), characters.transform(texts)]
    return classifier.decision_function(hstack(blocks, "csr")), classes


def save_margins(test_path: str, model_path: str, output_path: str) -> None:
    margins, classes = compute_margins(read_examples(test_path)[0], model_path)
    np.savez(output_path, margins=margins, labels=classes.astype(str))


def print_precision(test_path: str, model_path: str) -> None:
    texts, labels = read_examples(test_path)
    margins, classes = compute_margins(texts, model_path)
    predicted = classes[margins.argmax(axis=1) if margins.ndim == 2 else (margins > 0).astype(int)]
    print(np.mean([label in gold for label, gold in zip(predicted, labels, strict=True)]))


def print_label_errors(train_path: str, job_count: str) -> None:
    """The cheapest route to probabilities: features computed once, five fits, and a softmax of the
    out-of-fold margins with a fitted temperature."""
    from cleanlab.filter import find_label_issues
    from cleanlab.rank import get_label_quality_scores
    from scipy.optimize import minimize_scalar
    from scipy.special import log_softmax, softmax
    from sklearn.model_selection import StratifiedKFold, cross_val_predict

    texts, labels = read_examples(train_path)
    _, targets = np.unique([label for (label,) in labels], return_inverse=True)
    margins = cross_val_predict(
        LinearSVC(**SVM_PARAMETERS),
        fit_features(texts)[0],
        targets,
        cv=StratifiedKFold(5, shuffle=True, random_state=0),
        method="decision_function",
        n_jobs=int(job_count),
    )
    gold = np.arange(len(targets)), targets
    scale = minimize_scalar(lambda x: -log_softmax(x * margins, 1)[gold].sum(), bounds=(0.1, 30)).x
    probabilities = softmax(scale * margins, 1)
    # The filter gives the count. The quality scores rank flipped labels better than its own list.
    count = find_label_issues(targets, probabilities, n_jobs=1).sum()
    indices = np.argsort(get_label_quality_scores(targets, probabilities))[:count]
    print(json.dumps({"label_errors": [{"line": index + 1} for index in indices.tolist()]}))


if __name__ == "__main__":
    commands = {"train": train_model, "test": print_precision, "margins": save_margins}
    commands["audit"] = print_label_errors
    commands[sys.argv[1]](*sys.argv[2:])
