import pytest
from support import write_input_file

from ftkit.errors import InputError
from ftkit.evaluation.datasets import read_dataset

PAIRS = [("pear", "apple", 9), ("pear", "tide", 2), ("nail", "hammer", 8)]


def format_pairs(template, header=""):
    return header + "".join(template.format(*pair, i=i) + "\n" for i, pair in enumerate(PAIRS))


@pytest.fixture
def parse_dataset(tmp_path):
    return lambda content: read_dataset(str(write_input_file(tmp_path / "set", content)))


@pytest.mark.parametrize(
    ("template", "header"),
    [
        ("{}\t{}\t{}", "# Word 1\tWord 2\tHuman (mean)\n"),
        ("{}  {} {}", ""),
        ("{}\t{}\tN\t{}", ""),
        ("{}\t{}\tN\t{}\t{i}", "word1\tword2\tPOS\tSimLex999\tconc(w1)\n"),
        ("{}\t{}\t{}\t{i}\t7", ""),
        ("{i},{},{},{}", ""),
        ("{i},{},{},{}", ",0,1,2\n"),
        ("{}, {}, {}", ""),
        ("{}; {}; {},0", ""),
        ('"{}","{}","{}"', '"word1","word2","score"\n'),
        (" {} ,{},{}\n,,", "sep=,\n"),
        ("{},{},{},ok", "word1,word2,score,remarks\n"),
        ("{},{},{},", "word1,word2,score,\n"),
        ("{2},{0},{1}", "score,word1,word2\n"),
        ("{2},{1},{0}", "score,word2,word1\n"),
        ("N,{},{},{}", "pos,word1,word2,score\n"),
        ("{},{},{}", "Word pairs\nWort,Partner,Wert\n,,(0-10)\n"),
    ],
)
def test_table_variants_give_the_same_pairs(template, header, parse_dataset):
    assert parse_dataset(format_pairs(template, header)) == PAIRS


def test_rows_may_mix_tabs_and_spaces(parse_dataset):
    assert parse_dataset("pear apple 9\npear\ttide\t2\nnail\thammer\t8\n") == PAIRS


def test_term_may_contain_a_space(parse_dataset):
    assert parse_dataset("pear,ice cream,8.5\n") == [("pear", "ice cream", 8.5)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("pear,apple,9\nTotal,,19\n", "line 2: a word is empty"),
        ("pear,,9\nnail,,8\n", "line 1: a word is empty"),
        ("pear,apple,9\npear,tide,NA\n", "line 2: the score 'NA' is not a number"),
        ("pear,apple,9\npear,tide,inf\n", "line 2: the score 'inf' is not a number"),
        ("pear,apple,NA\npear,tide,2\n", "line 1: the score 'NA' is not a number"),
        ("pear,apple\npear,tide,2\n", "line 1: it has 2 fields"),
        ("a\tb\tabout 9\nc\td\t2\n", "line 1: the score 'about 9'"),
        ("pear,apple,9\n```\n", "line 2: it has 1 fields.*```"),
        ("pear,apple,8,5\npear,tide,2\n", "line 1.*decimal point"),
        (format_pairs("N,{},{},{}"), "ambiguous columns"),
        (format_pairs("{},{},{i},{}", "a,b,c,d\n"), "ambiguous columns"),
        (": section\na b c\n", "line 2: 'a b c' is neither"),
        ("\n", "no word pairs or analogies"),
    ],
)
def test_invalid_row_is_rejected(content, message, parse_dataset):
    with pytest.raises(InputError, match=message):
        parse_dataset(content)


@pytest.mark.parametrize("delimiter", [" ", "\t", ",", ", ", ";"])
def test_analogies_are_grouped_by_section(delimiter, parse_dataset):
    rows = [["a", "b", "c", "d"], ["one", "1", "two", "2"]]
    content = f"{delimiter.join(rows[0])}\n: gram numbers\n{delimiter.join(rows[1])}\n"
    assert parse_dataset(content) == {"questions": rows[:1], "gram numbers": rows[1:]}
