import json

import pytest
from support import run_ftkit

import ftkit

TEXT = "the ripe apple __label__x of zzz whale"


@pytest.mark.parametrize("is_pruned", [False, True])
@pytest.mark.parametrize("label", [None, "sea"])
def test_contributions_sum_to_the_logit(label, is_pruned, classifier):
    if is_pruned:
        classifier.quantize(cutoff=900, verbose=0)
    explanation = classifier.explain(TEXT, label)
    label_weights = classifier.weights.output.read_rows()[
        classifier.get_label_id(explanation.label)
    ]
    logit = label_weights @ classifier.get_sentence_vector(TEXT)
    assert explanation.score == pytest.approx(logit, abs=1e-4)
    assert sum(part.push for part in explanation.parts) == pytest.approx(explanation.score)


def test_topic_word_has_the_largest_contribution(classifier):
    parts = classifier.explain(TEXT, "sea").parts
    assert max(parts, key=lambda part: part.push).text == "whale"


def test_parts_include_word_ngrams(classifier):
    assert {"ripe apple", "whale </s>"} <= {part.text for part in classifier.explain(TEXT).parts}


@pytest.fixture(scope="module", params=["softmax", "hs"])
def model_path(request, data_directory, tmp_path_factory):
    path = tmp_path_factory.mktemp("explain") / "model.bin"
    ftkit.train_supervised(
        data_directory / "train.txt", loss=request.param, dim=8, verbose=0
    ).save_model(path)
    return path


def test_explain_prints_a_json_object_for_each_line(model_path):
    output = run_ftkit("explain", model_path, stdin="the apple\n\n")
    first, blank = map(json.loads, output.splitlines())
    assert first["label"] == "__label__fruit"
    assert first["score"] > 0
    assert [part["text"] for part in blank["parts"]] == ["</s>"]


def test_top_words_predict_their_label(model_path):
    top_words = json.loads(run_ftkit("explain", model_path, "-top", 5))
    model = ftkit.load_model(model_path)
    predicted = {
        label: [model.predict(w)[0][0] for w in words] for label, words in top_words.items()
    }
    assert predicted == {label: [label] * 5 for label in model.labels}
