import csv
import gzip
import io
import re
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from shards import EXAMPLES, TEXTS, read_lines, write_lines
from support import run_ftkit

import ftkit
from ftkit import FtkitError, FtkitWarning
from ftkit.pipelines.delimited import DelimitedShard
from ftkit.text import sources

LINES = ["id,text", *(f"{index:03},{text}" for index, text in enumerate(TEXTS))]
ADDED_FIELDS = ["ftkit_labels", "ftkit_probabilities"]


def read_rows(path, **dialect):
    with open(path, newline="", encoding="utf-8-sig") as file:
        return list(csv.reader(file, **dialect))


@pytest.mark.parametrize(("name", "delimiter"), [("a.csv", ","), ("a.tsv", "\t"), ("a", ";")])
def test_predictions_are_appended_to_each_row(score, classifier, name, delimiter):
    score(write_lines(name, [line.replace(",", delimiter) for line in LINES]), k=2)
    header, *rows = read_rows(f"out/{name}", delimiter=delimiter)
    assert header == ["id", "text", *ADDED_FIELDS]
    assert [",".join(row[:2]) for row in rows] == LINES[1:]
    labels, probabilities = classifier.predict(TEXTS, 2)
    assert [row[2].split(" ") for row in rows] == labels
    actual = np.float32([row[3].split(" ") for row in rows])
    np.testing.assert_allclose(actual, probabilities, rtol=1e-6)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('id,text\r\n"007", "a, ""b"""\r\n', 'id,text,@\r\n"007", "a, ""b""",#\r\n'),
        ('id,text\n"","a\r\nb"', 'id,text,@\n"","a\r\nb",#\n'),
        ("\ufeffsep=;\nid;text\n1.5;=a\n", "\ufeffsep=;\nid;text;@\n1.5;=a;#\n"),
        ('id\ttext\n1\t"a\n2\tb"\n', 'id\ttext\t@\n1\t"a\t#\n2\tb"\t#\n'),
        ('id,text,\n"1,2",a\n2,b,,,\n,\n', 'id,text,,@\n"1,2",a,,#\n2,b,,#\n,,,#\n'),
        ("text\na\n\ntext\n", "text,@\na,#\n,#\ntext,#\n"),
    ],
    ids=["quotes", "multiline", "excel", "literal_quotes", "ragged", "one_column"],
)
def test_original_text_is_unchanged(score, content, expected):
    Path("a.csv").write_bytes(content.encode())
    score("a.csv", label="sea")
    pattern = re.escape(expected).replace("@", "ftkit_probability").replace(r"\#", r"[\d.e-]+")
    assert re.fullmatch(pattern, Path("out/a.csv").read_bytes().decode())


def test_added_numbers_follow_decimal_commas(score, classifier, classifier_path):
    write_lines("a.csv", ["price;date;text", f'"1.234,5";01.02.2020;{TEXTS[0]}', "2,5;1.5;v1.0"])
    score("a.csv", k=2)
    ftkit.embed(classifier_path, "a.csv", output="vectors", format="csv")
    scored_row, embedded_row = (
        read_rows(f"{d}/a.csv", delimiter=";")[1] for d in ("out", "vectors")
    )
    for cells, expected in (
        (scored_row[4].split(" "), classifier.predict(TEXTS[0], 2)[1]),
        (embedded_row[3:], classifier.get_sentence_vector(TEXTS[0])),
    ):
        assert "." not in "".join(cells)
        actual = [float(cell.replace(",", ".")) for cell in cells]
        np.testing.assert_allclose(actual, expected, rtol=1e-6)
    assert scored_row[:3] == embedded_row[:3] == ["1.234,5", "01.02.2020", TEXTS[0]]


@settings(max_examples=25)
@given(
    rows=st.lists(st.lists(st.text('a ,;"\né', max_size=4), min_size=3, max_size=3), min_size=1),
    delimiter=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_overwrite_keeps_every_other_cell(classifier_path, rows, delimiter, quoting):
    rows = [["id", "ftkit_probability", "text"], *rows]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "a.csv")
        with open(path, "w", newline="") as file:
            csv.writer(file, delimiter=delimiter, quoting=quoting).writerows(rows)
        ftkit.score(classifier_path, path, output=f"{directory}/out", label="sea", overwrite=True)
        actual = read_rows(f"{directory}/out/a.csv", delimiter=delimiter)
    assert [row[:-1] for row in actual] == [row[::2] for row in rows]


def test_existing_column_is_an_error(score):
    with pytest.raises(FtkitError, match="already has the field ftkit_labels"):
        score(write_lines("a.csv", ["text,ftkit_labels", "whale,1"]))


@pytest.mark.parametrize(("encoding", "option"), [("utf-16", None), ("cp1252", "cp1252")])
def test_other_encodings_become_utf8_with_a_bom(score, encoding, option):
    Path("a.csv").write_text("id,text\n1,café\n", encoding)
    score("a.csv", encoding=option)
    assert Path("out/a.csv").read_text().startswith("\ufeffid,text,ftkit_labels")
    assert read_rows("out/a.csv")[1][1] == "café"


def test_compressed_table_is_partitioned_with_a_header_in_each_part(score):
    score(write_lines("a.csv.gz", LINES), keep="sea", rejected="rest")
    for directory, is_kept in ("out", True), ("rest", False):
        text = gzip.decompress(Path(directory, "a.csv.gz").read_bytes()).decode()
        expected = [text for topic, text in EXAMPLES if (topic == "sea") == is_kept]
        assert [row["text"] for row in csv.DictReader(io.StringIO(text))] == expected


def test_row_of_the_wrong_width_is_an_error(score):
    with pytest.raises(FtkitError, match=r"line 62: it has 3 fields.*-malformed"):
        score(write_lines("a.csv", [*LINES, "1,2,3"]))


@pytest.mark.parametrize("index", [1, 61])
def test_malformed_rows_are_set_aside_under_the_header(score, index):
    write_lines("a.csv", [*LINES[:index], '1,"2",3', *LINES[index:]])
    with pytest.warns(FtkitWarning, match=f"1 malformed .*line {index + 1}"):
        assert score("a.csv", malformed="bad")["documents"] == 60
    assert read_lines("bad/a.csv") == ["id,text", '1,"2",3']


def test_table_with_only_malformed_rows_fails(score):
    with pytest.raises(FtkitError, match="no record is valid: 2 malformed"):
        score(write_lines("a.csv", ["id,text", "1,2,3", "4"]), malformed="bad")


def test_added_text_is_not_a_formula():
    lines = ['=SUM(A1,"x") whale', "=other pear"] * 20
    ftkit.train_supervised(lines, label="=", verbose=0).save_model("model.bin")
    ftkit.score("model.bin", write_lines("a.csv", ["text", "whale"]), output="out", field="@x")
    header, row = read_rows("out/a.csv")
    assert header == ["text", "'@x_labels", "'@x_probabilities"]
    assert row[1] == '\'=SUM(A1,"x")'


def test_table_streams_through_a_pipe(score, classifier_path):
    score(write_lines("a.csv", LINES))
    output = run_ftkit("score", classifier_path, "-", stdin="\n".join(LINES))
    assert output.splitlines() == read_lines("out/a.csv")


def test_several_tables_need_an_output_directory(score):
    with pytest.raises(FtkitError, match="need -output"):
        score([write_lines("a.csv", LINES), write_lines("b.csv", LINES)], output=None)


def test_embed_adds_a_column_for_each_dimension(vectors, vectors_path):
    ftkit.embed(vectors_path, write_lines("a.csv.gz", LINES), "csv", output="out")
    header, *rows = read_rows("out/a.csv")
    assert header == ["id", "text", *(f"ftkit_vector_{index}" for index in range(vectors.dim))]
    assert [",".join(row[:2]) for row in rows] == LINES[1:]
    actual = np.float32([row[2:] for row in rows])
    np.testing.assert_allclose(actual, vectors.get_sentence_vectors(TEXTS), rtol=1e-6)


def test_embed_to_parquet_keeps_the_columns_as_strings(vectors, vectors_path):
    ftkit.embed(vectors_path, write_lines("a.csv", LINES), "parquet", output="out")
    assert pq.read_table("out/a.parquet").to_pydict() == {
        "id": [f"{index:03}" for index in range(60)],
        "text": TEXTS,
        "ftkit_vector": vectors.get_sentence_vectors(TEXTS).tolist(),
    }


def test_embed_to_npy_has_a_row_for_each_row(vectors, vectors_path):
    ftkit.embed(vectors_path, write_lines("a.csv", [*LINES, ","]), output="out")
    np.testing.assert_array_equal(np.load("out/a.npy"), vectors.get_sentence_vectors([*TEXTS, ""]))


def test_embed_does_not_convert_between_table_formats(vectors_path):
    with pytest.raises(FtkitError, match="-format tsv adds columns to TSV input"):
        ftkit.embed(vectors_path, write_lines("a.csv", LINES), "tsv", output="out")


def test_control_characters_do_not_reach_a_terminal(score, monkeypatch):
    terminal = io.TextIOWrapper(io.BytesIO())
    terminal.isatty = lambda: True
    monkeypatch.setattr("sys.stdout", terminal)
    score(write_lines("a.csv", ["text\r", "whale \x1b[2J\r"]), output=None, label="sea")
    assert (
        terminal.buffer.getvalue().decode().startswith("text,ftkit_probability\nwhale \ufffd[2J,")
    )


@settings(max_examples=60)
@given(
    rows=st.lists(st.lists(st.text('a ,"\t\n\ré', max_size=20), min_size=3, max_size=3)),
    tail=st.sampled_from(["", "\n", "a@b\n", 'a@"b"c@d\n', "id@text@x\n", 'a@ "b"@c\n', 'a@b@"c']),
    delimiter=st.sampled_from(",\t"),
    line_terminator=st.sampled_from(["\n", "\r\n"]),
    chunk_bytes=st.sampled_from([24, 100, 1000]),
)
def test_kernel_and_csv_module_give_the_same_result(
    classifier_path, rows, tail, delimiter, line_terminator, chunk_bytes
):
    def score_table():
        with tempfile.TemporaryDirectory() as output:
            try:
                summary = ftkit.score(classifier_path, path, output=output)
            except FtkitError as error:
                return str(error)
            return summary, Path(output, "a.csv").read_bytes()

    with tempfile.TemporaryDirectory() as directory, pytest.MonkeyPatch.context() as patch:
        with open(path := Path(directory, "a.csv"), "w", newline="") as file:
            writer = csv.writer(file, delimiter=delimiter, lineterminator=line_terminator)
            writer.writerows([["id", "text", "x"], *rows])
            file.write(tail.replace("@", delimiter))
            writer.writerows([["1", text, ""] for text in TEXTS[:2]])
        patch.setattr(sources, "CHUNK_BYTES", chunk_bytes)
        actual = score_table()
        patch.setattr(DelimitedShard, "_read_regular_rows", lambda _: ())
        assert actual == score_table()
