import pytest

import ftkit


def test_a_model_with_fewer_rows_than_centroids_is_quantized():
    lines = ["__label__a x y", "__label__b z w"]
    model = ftkit.train_supervised(lines, dim=7, maxn=0, minCount=1, verbose=0)
    model.quantize(qout=True, qnorm=True, verbose=0)
    assert model.is_quantized()
    assert model.predict("z")[0] == ("__label__b",)


@pytest.mark.parametrize("options", [{}, {"cutoff": 1500, "qnorm": True}], ids=str)
def test_quantized_vectors_approximate_the_original(options, vectors, vectors_path, tmp_path):
    vectors.quantize(verbose=0, **options)
    vectors.save_model(tmp_path / "vectors.ftz")
    assert ftkit.compare(vectors_path, tmp_path / "vectors.ftz")["kept"]["cosine"] > 0.99


def test_cutoff_keeps_the_end_of_line_token_within_its_row_count(classifier):
    classifier.quantize(cutoff=1, verbose=0)
    assert classifier.words == ["</s>"]
    assert classifier.weights.input_row_count == 1


@pytest.mark.parametrize(("source", "message"), [(None, "-input"), ("missing.txt", "missing.txt")])
def test_retraining_needs_readable_text(source, message, classifier):
    with pytest.raises(ftkit.FtkitError, match=message):
        classifier.quantize(source, cutoff=300, retrain=True)
