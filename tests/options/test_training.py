import pytest

from ftkit.errors import FtkitWarning, OptionError
from ftkit.options import make_options


@pytest.mark.parametrize(
    ("mode", "values", "message"),
    [
        ("skipgram", {"wordNgrams": 2}, "-wordNgrams is for classifiers; skipgram ignores it"),
        ("cbow", {"minCountLabel": 2}, "-minCountLabel is for classifiers; cbow ignores it"),
        ("supervised", {"ws": 9}, "-ws is for word vectors; supervised ignores it"),
        ("supervised", {"qnorm": True}, "-qnorm is for quantize; supervised ignores it"),
    ],
)
def test_fasttext_option_of_another_mode_warns(mode, values, message):
    with pytest.warns(FtkitWarning, match=message):
        make_options(mode, **values).check_mode()


def test_option_of_another_mode_is_silent_at_its_default(recwarn):
    make_options("skipgram", wordNgrams=1).check_mode()
    assert not recwarn


def test_own_option_of_another_mode_is_an_error():
    with pytest.raises(OptionError, match="-dropout is for classifiers, not for cbow"):
        make_options("cbow", dropout=0.5).check_mode()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"patience": 2}, "-patience needs -validation"),
        ({"labelField": "topic"}, "-labelField needs -textField"),
        ({"resume": True}, "-resume needs -checkpoint"),
        ({"loss": "ns", "neg": 0}, "-loss ns needs -neg"),
        ({"continueFrom": "a.bin", "pretrainedVectors": "b.vec"}, "not both"),
        ({"autotunePredictions": 0}, "-autotune-predictions must be"),
    ],
)
def test_conflicting_options_are_rejected(values, message):
    with pytest.raises(OptionError, match=message):
        make_options("supervised", **values)


def test_inferred_defaults_keep_explicit_options():
    options = make_options("supervised", lr=0.7).with_defaults(lr=0.2, epoch=9)
    assert (options.lr, options.epoch) == (0.7, 9)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("Lower, nfc", "nfc,lower"),
        (["nfc", "nfkc"], "nfkc"),
        (True, "nfkc,lower,spaces,punctuation,cjk"),
        ("none", ""),
    ],
)
def test_normalization_steps_are_canonicalized(value, expected):
    assert make_options("supervised", normalize=value).normalize == expected
