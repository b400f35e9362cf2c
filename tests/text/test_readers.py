"""Plain text and tables, however they are saved, give the lines of the clean file."""

import csv
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import format_labeled_lines, generate_examples, run_ftkit, write_input_file

import ftkit
from ftkit.errors import InputError
from ftkit.options import Options
from ftkit.text import sources
from ftkit.text.readers import get_input_size, read_lines

EXAMPLES = generate_examples(120, seed=5)
CLEAN_TEXT = format_labeled_lines(EXAMPLES)
SETTINGS = dict(dim=4, epoch=2, wordNgrams=2, bucket=500, thread=1, verbose=0)
FIELDS = dict(textField="text", labelField="label")


@pytest.fixture
def train_to_bytes(tmp_path):
    def train(source, **settings):
        ftkit.train_supervised(source, **SETTINGS, **settings).save_model(tmp_path / "model")
        return (tmp_path / "model").read_bytes()

    return train


@pytest.fixture
def expected_model(train_to_bytes):
    return train_to_bytes(CLEAN_TEXT.splitlines())


def format_table(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


TEXT_VARIANTS = {
    "plain": CLEAN_TEXT,
    "bom": "\ufeff" + CLEAN_TEXT,
    "concatenated boms": CLEAN_TEXT.replace("\n_", "\n\ufeff_", 3),
    "crlf": CLEAN_TEXT.replace("\n", "\r\n"),
    "cr": CLEAN_TEXT.replace("\n", "\r"),
    "no final newline": CLEAN_TEXT[:-1],
    "blank lines": "\n" + CLEAN_TEXT.replace("\n", "\n\n \t\n"),
    "tabs": CLEAN_TEXT.replace(" ", " \t"),
    "literal end of line": CLEAN_TEXT.replace(" the ", " the </s> "),
    "utf-16": CLEAN_TEXT.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CLEAN_TEXT).encode("utf-16-be"),
    **{f"text.{suffix}": CLEAN_TEXT for suffix in ("gz", "bz2", "xz", "zst", "csv")},
}


@pytest.mark.parametrize("chunk_bytes", [1 << 20, 301])
@pytest.mark.parametrize("name", TEXT_VARIANTS)
def test_text_variants_give_the_same_model(
    name, chunk_bytes, train_to_bytes, expected_model, tmp_path, monkeypatch
):
    monkeypatch.setattr(sources, "CHUNK_BYTES", chunk_bytes)
    assert train_to_bytes(write_input_file(tmp_path / name, TEXT_VARIANTS[name])) == expected_model


@pytest.fixture
def part_paths(tmp_path):
    return [
        write_input_file(tmp_path / "part1", format_labeled_lines(EXAMPLES[:50])[:-1]),
        write_input_file(tmp_path / "part2.gz", format_labeled_lines(EXAMPLES[50:])),
    ]


@pytest.mark.parametrize("inputs", ["part1 part2.gz", "part1 -input part2.gz", "part*", "-"])
def test_command_line_sources_give_the_same_model(inputs, part_paths, expected_model, tmp_path):
    flags = [word for name, value in SETTINGS.items() for word in (f"--{name}", value)]
    stdin = write_input_file(tmp_path / "all.zst", CLEAN_TEXT).read_bytes()
    run_ftkit("supervised", "-input", *inputs.split(), *flags, stdin=stdin, cwd=tmp_path)
    assert (tmp_path / "model.bin").read_bytes() == expected_model


def test_list_of_paths_gives_the_same_model(part_paths, train_to_bytes, expected_model):
    assert train_to_bytes(part_paths) == expected_model


def test_iterator_of_lines_gives_the_same_model(train_to_bytes, expected_model):
    assert train_to_bytes(iter(CLEAN_TEXT.splitlines(keepends=True))) == expected_model


def test_list_of_file_names_is_rejected(part_paths, train_to_bytes):
    with pytest.raises(InputError, match="Path"):
        train_to_bytes([str(part_paths[1])])


def test_input_size_is_known_only_for_uncompressed_files(part_paths):
    sizes = get_input_size(part_paths[0]), get_input_size(part_paths)
    assert sizes == (part_paths[0].stat().st_size, None)


def test_encoding_option_gives_the_same_model(train_to_bytes, expected_model, tmp_path):
    path = write_input_file(tmp_path / "text", CLEAN_TEXT.encode("gb18030"))
    assert train_to_bytes(path, encoding="gb18030") == expected_model


def test_invalid_utf8_is_preserved_with_one_warning(tmp_path):
    path = write_input_file(tmp_path / "t", b"__label__a x\n__label__b caf\xe9\n__label__b \xff\n")
    with pytest.warns(ftkit.FtkitWarning, match="line 2.*-encoding") as warnings:
        model = ftkit.train_supervised(path, **SETTINGS)
    assert len(warnings) == 1
    assert "caf\udce9" in model
    assert "caf\ufffd" in model.get_words(on_unicode_error="replace")


ROWS = [("id", "label", "text"), *((i, *example) for i, example in enumerate(EXAMPLES))]
RECORDS = [dict(zip(ROWS[0], row, strict=True)) for row in ROWS[1:]]
TABLE_VARIANTS = {
    "plain.csv": format_table(ROWS),
    "semicolons.csv": format_table(ROWS, delimiter=";", quoting=csv.QUOTE_ALL),
    "plain.tsv.gz": format_table(ROWS, delimiter="\t"),
    "stray quotes.tsv": "".join(f'"{i} x\t{label}\t{text}\n' for i, label, text in ROWS),
    "newlines.csv": format_table((*row[:2], row[2].replace(" ", "\r\n", 1)) for row in ROWS),
    "uppercase.csv": format_table([("ID", " Label", "TEXT "), *ROWS[1:]]),
    "titled.csv": format_table(
        [("My text", "", ""), (), *ROWS[:9], ("", "", ""), (), ROWS[0], *ROWS[9:]]
    ),
    "excel.csv": format_table(ROWS).encode("utf-16"),
    "prefixes.csv": format_table(
        [ROWS[0], *((i, f"__label__{a}", f"{b} __label__fake") for i, a, b in ROWS[1:])]
    ),
    "plain.jsonl": "\n\n".join(map(json.dumps, RECORDS)),
    "lists.jsonl": "".join(
        json.dumps({"Label": [label], "text": text, "x": float("nan")}) + "\n"
        for label, text in EXAMPLES
    ),
}


@pytest.mark.parametrize("name", TABLE_VARIANTS)
def test_table_variants_give_the_same_model(name, train_to_bytes, expected_model, tmp_path):
    path = write_input_file(tmp_path / name, TABLE_VARIANTS[name])
    assert train_to_bytes(path, **FIELDS) == expected_model


@pytest.fixture
def parquet_path(tmp_path):
    rows = [
        {"label": [label], "head": text.split()[0], "meta": {"rest": text.split(" ", 1)[1]}}
        for label, text in EXAMPLES
    ]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "t.parquet")
    return tmp_path / "t.parquet"


def test_parquet_text_fields_are_joined(parquet_path, train_to_bytes, expected_model):
    actual = train_to_bytes(parquet_path, textField=["head", "meta.rest"], labelField="label")
    assert actual == expected_model


def test_parquet_without_text_field_lists_its_columns(parquet_path, train_to_bytes):
    with pytest.raises(InputError, match="'label', 'head', 'meta'"):
        train_to_bytes(parquet_path)


def test_chunk_of_records_cites_the_source_line(tmp_path):
    path = write_input_file(tmp_path / "t.csv", 'id,text\n1,"a\nb"\n\n2,c\n')
    (chunk,) = read_lines(path, Options(textField=("text",)))
    assert chunk.describe_line(chunk.data.index(b"c")) == f"{path}, line 5: 'c'"


@pytest.mark.parametrize(
    ("name", "content", "settings", "message"),
    [
        ("t.csv", format_table(ROWS), {}, "columns 'id', 'label', 'text'"),
        ("t.jsonl", TABLE_VARIANTS["plain.jsonl"], {}, "columns 'id', 'label', 'text'"),
        ("t", CLEAN_TEXT.encode("utf-16-le"), {}, "-encoding utf-16-le"),
        ("t", CLEAN_TEXT, {"encoding": "ascii"}, "not ascii"),
        ("t", "", {}, "empty"),
        ("t", "a,ripe pear\nb,whale\n", {}, "no labels.*line 1: 'a,ripe pear'.*__label__"),
        ("t", CLEAN_TEXT.replace("\n", " "), {}, "line has 120 labels"),
        ("t", "__label__a x\n__label__a y\n", {}, "only label"),
        ("t", "__label__a\n__label__b\n", {}, "label and text"),
        ("t", CLEAN_TEXT, {"minCount": 1000, "wordNgrams": 1, "maxn": 0}, "-minCount"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_untrainable_input_is_rejected(name, content, settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        ftkit.train_supervised(write_input_file(tmp_path / name, content), **SETTINGS | settings)


def test_word_vectors_need_two_words():
    with pytest.raises(InputError, match="-minCount"):
        ftkit.train_unsupervised(["a a a a a b"] * 4, verbose=0)


def test_word_vectors_exclude_labels():
    model = ftkit.train_unsupervised(["__label__ a b"] * 9, dim=4, bucket=100, verbose=0)
    assert sorted(model.words) == ["</s>", "a", "b"]


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        (CLEAN_TEXT.replace("__label__sea", "__Label__sea"), {}, "no __label__ label"),
        ("__label__a x\xa0y\n__label__b v\xa0w\n", {}, "no-break spaces"),
        ("__label__a x\xa0y\n__label__b v\xa0w\n", {"normalize": "lower"}, "no-break spaces"),
        ("label,text\na,x y z\nb,v\xa0w\n", FIELDS, "line 3 .* no-break spaces"),
    ],
    ids=["prefix", "text", "unrelated normalization", "table"],
)
def test_suspicious_input_emits_warning(content, settings, message, train_to_bytes, tmp_path):
    with pytest.warns(ftkit.FtkitWarning, match=message):
        train_to_bytes(write_input_file(tmp_path / "t", content), **settings)


@pytest.mark.parametrize(
    ("content", "message"), [("", "is empty"), ("__class__sea tide\n", "start with __label__")]
)
def test_test_set_without_labels_is_rejected(content, message, classifier, tmp_path):
    with pytest.raises(InputError, match=message):
        classifier.test(write_input_file(tmp_path / "t", content))
