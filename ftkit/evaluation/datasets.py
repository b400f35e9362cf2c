"""Readers of similarity and analogy files."""

import re
import unicodedata
from collections import defaultdict
from itertools import islice
from typing import NamedTuple

from ftkit.errors import InputError
from ftkit.text.records.delimited import (
    MAX_HEADER_SEARCH_ROWS,
    Row,
    detect_dialect,
    preview_rows,
    read_rows,
)
from ftkit.text.sources import TextChunk, get_display_name, open_binary, read_text_chunks
from ftkit.text.string_array import decode_text

WHITESPACE = " "
DELIMITERS = "\t;,|" + WHITESPACE  # by precedence: "a;b;8,5" has a decimal comma
COMMENT = re.compile(rb'^(#|"?sep=).*', re.MULTILINE)
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d{1,2})?")
SPLIT_DECIMAL = re.compile(r",-?\d+,\d+$")
WORD_HEADING = re.compile(r"(word|term|w|sentence|text)[\W_]*[12ab]?", re.IGNORECASE)
SCORE_HEADING = re.compile(r"(?<![a-z])(score|sim|related|mean|human|rating|gold)", re.IGNORECASE)
INVALID_SCORE = re.compile(r"\W*|n/?a|nan|null|none|-?inf(inity)?|#.*|.*\d.*", re.IGNORECASE)

PANDAS_HEADER = ["0", "1", "2"]  # of a DataFrame without column names


class WordPair(NamedTuple):
    first: str
    second: str
    score: float


type NumberedRow = tuple[int, Row]
type Analogies = dict[str, list[Row]]  # rows of four words, by section


def _parse_score(cell: str) -> float | None:
    text = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-").strip()
    return float(text.replace(",", ".")) if NUMBER.fullmatch(text) else None


def _resembles_pair(row: Row) -> bool:
    is_number = [_parse_score(cell) is not None for cell in row if cell.strip()]
    return len(row) >= 3 and any(is_number) and not all(is_number)


def _strip_cells(row: Row) -> Row:
    """A typed file may separate the cells of some rows with spaces."""
    cells = [cell.strip("\0").strip() for cell in row]
    words = cells[0].split() if len(cells) == 1 else []
    return words if len(words) == 3 and _parse_score(words[2]) is not None else cells


def _split_rows(text: TextChunk) -> list[NumberedRow]:
    """Return the stripped cells of nonblank rows, using the delimiter that parses most rows."""
    lines = decode_text(text.data).split("\n")

    def rank_delimiter(delimiter: str) -> tuple[int, int]:
        if delimiter == WHITESPACE:
            rows = list(map(str.split, lines[:MAX_HEADER_SEARCH_ROWS]))
        else:
            rows = preview_rows(text, delimiter)
        pair_count = sum(map(_resembles_pair, rows))
        weight = 1 if delimiter == WHITESPACE else 2  # white space also splits TSV and titles
        return weight * max(pair_count, sum(len(row) == 4 for row in rows)), weight * pair_count

    delimiter = max(DELIMITERS, key=rank_delimiter)
    rows = (
        enumerate(map(str.split, lines), 1)
        if delimiter == WHITESPACE
        else read_rows([text], text.source, detect_dialect(text, delimiter))
    )
    stripped = ((line_number, _strip_cells(row)) for line_number, row in rows)
    return [(line_number, row) for line_number, row in stripped if any(row)]


def _select_columns(name: str, headers: list[Row], rows: list[Row]) -> tuple[int, int, int]:
    """Return the indices of the two words and the score, by heading or else by content."""
    sample = list(islice(filter(_resembles_pair, rows), 1000))
    columns = [[row[i] for row in sample] for i in range(min(map(len, sample)))]
    numeric = [
        index
        for index, column in enumerate(columns)
        if 2 * sum(_parse_score(cell) is not None for cell in column) > len(column)
    ]
    header = max(reversed(headers), key=lambda row: sum(map(bool, row)), default=[])
    headings = dict(enumerate(header[: len(columns)]))
    textual = [index for index in range(len(columns)) if index not in numeric]
    textual = [index for index in textual if any(columns[index])] if textual[2:] else textual
    named_words = [index for index, cell in headings.items() if WORD_HEADING.fullmatch(cell)]
    named_words.sort(key=headings.__getitem__)
    named_scores = [index for index in numeric if SCORE_HEADING.search(headings.get(index, ""))]
    if len(textual) < 2 and len(named_words) != 2:
        return 0, 1, 2
    first, second = named_words if len(named_words) == 2 else textual[:2]
    scores = named_scores or [index for index in numeric if index > second] or numeric or [2]
    # A column before the score with more distinct values than a word column may be the word.
    distinct_count = min(len(set(columns[first])), len(set(columns[second])))
    has_third_word = len(named_words) != 2 and any(
        index < scores[0] and len(set(columns[index])) > distinct_count for index in textual[2:]
    )
    # Unnamed numbers after the score are usually individual ratings or a standard deviation.
    has_second_score = len(scores) > 1 and not named_scores and (header or scores[0] < second)
    if has_third_word or has_second_score:
        raise InputError(
            f"{name} has ambiguous columns; add a header that names word1, word2 and score"
        )
    return first, second, scores[0]


def _parse_pairs(text: TextChunk, rows: list[NumberedRow]) -> list[WordPair]:
    """The rows above the first one that contains a number are titles and headers."""
    start = next(index for index, (_, row) in enumerate(rows) if _resembles_pair(row))
    headers, body = [row for _, row in rows[:start]], [row for _, row in rows[start:]]
    indices = _select_columns(text.source, headers, body)
    header_width = max(map(len, headers), default=0)
    lines, pairs = decode_text(text.data).split("\n"), []
    for row_index, (line_number, row) in enumerate(rows):
        first, second, score_text = (row[i] if i < len(row) else "" for i in indices)
        if row_index < start:
            has_heading = WORD_HEADING.fullmatch(first) or SCORE_HEADING.search(score_text)
            may_lack_score = len(row) > indices[2] or row_index == start - 1
            is_pair = first and second and may_lack_score and not has_heading
            if not (is_pair and INVALID_SCORE.fullmatch(score_text)) or row[-3:] == PANDAS_HEADER:
                continue
        elif row in headers:
            continue
        line = lines[line_number - 1].strip()
        if len(row) <= max(indices):
            cause = f"it has {len(row)} fields, not two words and a score"
        elif not (first and second):
            cause = "a word is empty"
        elif (score := _parse_score(score_text)) is None:
            cause = f"the score {score_text!r} is not a number"
        elif len(row) == indices[2] + 2 > header_width and SPLIT_DECIMAL.search(line):
            cause = "the comma is both the delimiter and the decimal separator; use a decimal point"
        else:
            pairs.append(WordPair(first, second, score))
            continue
        raise InputError(f"{text.source}, line {line_number}: {cause}, in {line[:80]!r}")
    return pairs


def _parse_analogies(name: str, rows: list[NumberedRow]) -> Analogies:
    sections: Analogies = defaultdict(list)
    section = "questions"
    for line_number, row in rows:
        words = row[0].split() if len(row) == 1 else [*filter(None, row)]
        if words[0].startswith(":"):
            section = " ".join(words)[1:].strip()
        elif len(words) == 4:
            sections[section].append(words)
        else:
            raise InputError(
                f"{name}, line {line_number}: {' '.join(words)[:80]!r} is neither two words "
                "and a numeric score, nor the four words of an analogy"
            )
    return sections


def read_dataset(path: str) -> list[WordPair] | Analogies:
    """Return the word pairs or the analogies in a file. Raise InputError at an invalid line."""
    name = get_display_name(path)
    with open_binary(path) as file:
        data = b"".join(chunk.data for chunk in read_text_chunks(file, name))
    text = TextChunk(COMMENT.sub(b"", data), name, 1)
    rows = _split_rows(text)
    wide_rows = [row for _, row in rows if len(row) >= 3]
    has_sections = any(row[0].startswith(":") and not _resembles_pair(row) for _, row in rows)
    has_pairs = not has_sections and 0 < len(wide_rows) <= 4 * sum(map(_resembles_pair, wide_rows))
    if not (items := _parse_pairs(text, rows) if has_pairs else _parse_analogies(name, rows)):
        raise InputError(f"{name} has no word pairs or analogies")
    return items
