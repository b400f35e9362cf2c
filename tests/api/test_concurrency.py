import copy
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.reduction import ForkingPickler
from operator import methodcaller

import numpy as np
import pytest

import ftkit


def test_worker_receives_only_the_path(classifier):
    assert len(ForkingPickler.dumps(classifier)) < 500


def test_pickle_outlives_the_model_file(classifier, tmp_path):
    classifier.save_model(path := tmp_path / "model.bin")
    data = pickle.dumps(ftkit.load_model(path))
    path.unlink()
    assert pickle.loads(data).predict("apple whale") == classifier.predict("apple whale")


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(ForkingPickler.dumps(m))])
def test_model_can_be_copied_after_its_file_is_deleted(clone, classifier, tmp_path):
    classifier.save_model(path := tmp_path / "model.bin")
    model = ftkit.load_model(path)
    path.unlink()
    assert clone(model).predict("apple whale") == classifier.predict("apple whale")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_worker_processes_give_the_same_probabilities(start_method, classifier, texts):
    expected = classifier.predict_proba(texts * 200)
    with multiprocessing.get_context(start_method).Pool(2) as pool:
        results = pool.map(methodcaller("predict_proba", texts * 200), [classifier] * 3)
    np.testing.assert_array_equal(results, [expected] * 3)


def test_threads_share_a_model(classifier, texts):
    with ThreadPoolExecutor(8) as pool:
        actual = [probability for _, (probability,) in pool.map(classifier.predict, texts * 100)]
    assert actual == classifier.predict_batch(texts * 100).scores[:, 0].tolist()
