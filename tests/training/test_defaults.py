from support import format_labeled_lines, generate_examples

import ftkit

OPTIONS = dict(optimizer="adagrad", verbose=0, thread=1)
TINY_LINES = ["__label__a good film", "__label__b bad movie"]


def generate_unspaced_lines(count, seed):
    """Each word becomes one Chinese character."""
    return [
        f"__label__{topic} " + "".join(chr(0x4E00 + sum(word.encode())) for word in text.split())
        for topic, text in generate_examples(count, seed)
    ]


def test_small_training_set_gets_more_epochs(data_directory):
    lines = format_labeled_lines(generate_examples(100, seed=9)).splitlines()
    model = ftkit.train_supervised(lines, **OPTIONS)
    assert model.maxn == 0
    assert model.epoch > 30
    assert model.test(data_directory / "test.txt")[1] > 0.9
    assert model.predict("ripe apple pear plum")[1][0] > 0.7


def test_text_without_spaces_gets_character_ngrams():
    model = ftkit.train_supervised(generate_unspaced_lines(1200, seed=1), dim=10, **OPTIONS)
    assert (model.minn, model.maxn) == (1, 3)
    assert model.test(generate_unspaced_lines(200, seed=2))[1] > 0.9


def test_inferred_ngrams_export_a_small_file(tmp_path):
    ftkit.train_supervised(TINY_LINES, **OPTIONS).save_model(tmp_path / "model", "fasttext")
    assert (tmp_path / "model").stat().st_size < 1_000_000


def test_explicit_bucket_is_kept():
    assert ftkit.train_supervised(TINY_LINES, bucket=777, **OPTIONS).bucket == 777


def test_inferred_options_are_logged(data_directory, capsys):
    model = ftkit.train_supervised(data_directory / "train.txt", dim=8, thread=1)
    expected = f"-optimizer adagrad -lr {model.lr} -epoch {model.epoch} -dropout {model.dropout}"
    assert expected in capsys.readouterr().err
