import io
import random
import tarfile
import zipfile

import pytest

from ftkit.errors import InputError
from ftkit.text import sources
from ftkit.text.sources import expand_globs, read_text_chunks


def read_chunks(data, **settings):
    return list(read_text_chunks(io.BytesIO(data), "input", **settings))


def create_zip():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("train.txt", "ripe pear\n" * 100)
    return buffer.getvalue()


def create_tar(tar_format):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w", format=tar_format) as archive:
        archive.addfile(tarfile.TarInfo("train.txt"))
    return buffer.getvalue()


BINARY_FILES = {
    "ZIP archive": create_zip(),
    "tar archive": create_tar(tarfile.PAX_FORMAT),
    "a tar archive": create_tar(tarfile.GNU_FORMAT),
    "binary data": random.Random(0).randbytes(2000),
}


@pytest.mark.parametrize("encoding", ["", "latin-1"])
@pytest.mark.parametrize("description", BINARY_FILES)
def test_binary_file_is_identified(description, encoding):
    with pytest.raises(InputError, match=description):
        read_chunks(BINARY_FILES[description], encoding=encoding)


def test_model_is_not_read_as_text(classifier_path):
    with pytest.raises(InputError, match="is a model"):
        read_chunks(classifier_path.read_bytes())


def test_long_line_is_split_between_tokens(monkeypatch):
    monkeypatch.setattr(sources, "CHUNK_BYTES", 100)
    chunks = read_chunks(b"abcdef " * 200, split_long_lines=True)
    assert max(len(chunk.data) for chunk in chunks) <= 300
    assert [token for chunk in chunks for token in chunk.data.split()] == [b"abcdef"] * 200


def test_line_past_the_limit_is_rejected(monkeypatch):
    monkeypatch.setattr(sources, "MAX_LINE_BYTES", 1000)
    with pytest.raises(InputError, match="line or token of more than"):
        read_chunks(b"x" * 2000)


def test_line_numbers_continue_across_chunks(monkeypatch):
    monkeypatch.setattr(sources, "CHUNK_BYTES", 4)
    assert [chunk.first_line for chunk in read_chunks(b"a\n" * 6)] == [1, 3, 5]


def test_glob_reports_a_broken_link(tmp_path):
    (tmp_path / "a").touch()
    (tmp_path / "b").symlink_to(tmp_path / "missing")
    with pytest.raises(InputError, match="cannot read"):
        expand_globs([tmp_path / "*"])
