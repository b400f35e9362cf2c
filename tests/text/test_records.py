import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ftkit.errors import FtkitWarning, InputError
from ftkit.text import sources
from ftkit.text.records import DelimitedTable, format_field, read_records
from ftkit.text.sources import TextChunk


def read_batches(content, fields=("text",), name="input", **settings):
    file = io.BufferedReader(io.BytesIO(content.encode()))
    return list(read_records(file, name, fields, **settings))


def read_column(content, **settings):
    batches = read_batches(content, **settings)
    return [format_field(value) for batch in batches for value in batch.columns[-1]]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("text,note\na,\n,\nb,\n", ["a", "", "b"]),
        ("text\na\n\nb\n", ["a", "", "b"]),
        ("text\na\ntext\nb\n", ["a", "text", "b"]),
        ("text,note\na,\n\ntext,note\nb,\n", ["a", "b"]),
        ('id\ttext\n1\t"a\n2\tb\n3\tc 2"\n4\td\n', ['"a', "b", 'c 2"', "d"]),
        ('id\ttext\n1\t"a\nb"\n2\t"c ""d"""\n', ["a\nb", 'c "d"']),
    ],
    ids=["empty cells", "blank line", "header word", "repeated header", "stray quote", "quoted"],
)
def test_each_row_is_one_record(content, expected):
    assert read_column(content) == expected


def test_single_column_tsv_may_contain_commas():
    assert read_column("text\na, b\n", name="input.tsv") == ["a, b"]


def test_stray_tsv_quote_after_the_first_chunk_is_rejected(monkeypatch):
    monkeypatch.setattr(sources, "CHUNK_BYTES", 12)
    with pytest.raises(InputError, match="line 3: a quote encloses the rows up to line 5"):
        read_column('id\ttext\n0\tx\n1\t"a\n2\tb\n3\tc 2"\n')


def test_complete_row_above_the_header_emits_warning():
    with pytest.warns(FtkitWarning, match="header on line 2"):
        read_column("1,a\n2,text\n3,b\n")


@pytest.mark.parametrize("other_value", ["0", "NaN", r'"\ud800"'])
def test_large_json_integer_keeps_its_digits(other_value):
    digits = "123456789012345678901"
    assert read_column(f'{{"text": {digits}, "x": {other_value}}}') == [digits]


def test_later_json_records_may_omit_optional_fields():
    content = '{"text": "a", "label": "x"}\n{"text": "b"}\n'
    assert read_column(content, fields=["text", "label"], required_count=1) == ["x", ""]


@pytest.mark.parametrize(
    ("content", "rows", "line_numbers"),
    [
        ('Title\nid,text\n1,"a\nb"\n\n2,c\n', [["1", "a\nb"], ["2", "c"]], [3, 6]),
        ('{"text": "a"}\n\n{"text": 1}\n', [b'{"text": "a"}', b'{"text": 1}'], [1, 3]),
    ],
)
def test_batch_has_whole_rows_and_line_numbers(content, rows, line_numbers):
    (batch,) = read_batches(content)
    assert (batch.rows, batch.line_numbers) == (rows, line_numbers)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,body\n1,a\n", "no field 'text'.*'id', 'body'"),
        ("text,text\na,b\n", "more than one column"),
        ("id,text\n1,x\n2,y, z\n", "line 3: it has 3 fields"),
        ("id,text\n1,x\n2\n", "line 3: it has 1 fields"),
        ('id,text\n1,"x\n2,y\n', "line 2.*quotes"),
        ('{"text": "x"}\n{"body": "y"}\n', "line 2 has no field 'text'"),
        ('{"text": "x"}\n// comment\n', "line 2 is not a JSON object.*'// comment'"),
        ('[\n  {"text": "x"}\n]\n', "JSON array.*JSON Lines"),
        ('[{"text": "x"}]\n', "JSON array.*JSON Lines"),
        ('{\n  "text": "x"\n}\n', "several lines.*JSON Lines"),
    ],
)
def test_malformed_input_is_rejected(content, message):
    with pytest.raises(InputError, match=message):
        read_batches(content)


def test_malformed_row_is_passed_to_the_callback():
    chunk = TextChunk(b"id,text\n1\n2,b\n", "input", 1)
    table, malformed = DelimitedTable([chunk], ["text"], keep_raw_text=True), []
    (batch,) = table.read_batches(lambda row, error: malformed.append(row))
    assert (batch.rows, malformed) == ([["2", "b"]], ["1\n"])


@given(st.lists(st.tuples(*[st.text('a ,;"\n\ré', max_size=5)] * 2)), st.sampled_from(",;\t"))
def test_raw_rows_are_the_unparsed_text(rows, delimiter):
    rows = [["id", "text"], *map(list, rows)]
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(rows)
    chunk = TextChunk(text.getvalue().encode(), "input", 1)
    table = DelimitedTable([chunk], ["text"], keep_raw_text=True)
    body = [row for batch in table.read_batches() for row in batch.raw_rows]
    assert len(body) == len(rows) - 1
    assert table.raw_header + "".join(body) == text.getvalue()


def test_unnamed_index_column_does_not_hide_the_header():
    with pytest.raises(InputError, match="'topic', 'body'"):
        read_batches(",topic,body\n0,fruit,ripe pear\n1,sea,tide\n")
