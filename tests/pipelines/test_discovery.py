from pathlib import Path

import pytest
from shards import list_outputs, write_lines

from ftkit import FtkitError, FtkitWarning


def test_each_file_is_scored_once_under_its_relative_path(score):
    names = ["a/part.jsonl", "b/part.jsonl", "b/part.jsonl.gz", "c/part.jsonl.zst"]
    for name in names:
        write_lines(f"in/{name}")
    assert score(["in/a/part.jsonl", "in/b", "in/[bc]/*"])["documents"] == 240
    assert list_outputs("out") == names


@pytest.mark.filterwarnings("error")
def test_shards_need_no_known_suffix(score):
    names = ["_source=web/a.jsonl", "part-00000"]
    for name in names:
        write_lines(f"in/{name}")
    Path("in/_SUCCESS").touch()
    Path("in/.part-00000.crc").write_text("checksum")
    score("in")
    assert list_outputs("out") == names


@pytest.mark.parametrize("name", ["README.md", "LICENSE", "_temporary/a.jsonl"])
def test_skipped_files_are_reported(score, name):
    write_lines("in/a.jsonl")
    write_lines(f"in/{name}")
    with pytest.warns(FtkitWarning, match=f"skipped 1 .*{name}"):
        assert score("in")["shards"] == 1


def test_file_that_has_no_records_is_an_error(score):
    write_lines("in/a.jsonl")
    write_lines("in/notes.txt", ["some prose"])
    with pytest.raises(FtkitError, match=r"notes\.txt"):
        score("in")


def test_linked_directories_are_followed_once(score):
    write_lines("elsewhere/a.jsonl")
    Path("in").mkdir()
    Path("in/link").symlink_to("../elsewhere")
    Path("in/cycle").symlink_to(".")
    score("in")
    assert list_outputs("out") == ["link/a.jsonl"]


def test_outputs_inside_the_input_directory_are_not_inputs(score):
    write_lines("in/a.jsonl")
    write_lines("in/b.jsonl")
    score("in", output="in/out")
    Path("in/b.jsonl").unlink()
    assert score("in", output="in/out")["shards"] == 1


@pytest.mark.parametrize("pattern", ["in", "in/sub/b.jsonl"])
def test_input_inside_an_output_directory_is_an_error(score, pattern):
    write_lines("in/a.jsonl")
    write_lines("in/sub/b.jsonl")
    with pytest.raises(FtkitError, match="inside an output directory"):
        score(pattern, output="in/sub")


def test_stdout_redirected_to_an_input_is_an_error(score, monkeypatch):
    write_lines("in/a.jsonl")
    with open("in/scored.jsonl", "w") as file:
        monkeypatch.setattr("sys.stdout", file)
        with pytest.raises(FtkitError, match="redirected to an input"):
            score("in", output=None)
