"""Models as they are published: compressed, in zip archives, or replaced by something else."""

import gzip
import io
import os
import pickle
import random
import stat
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from support import write_input_file

import ftkit
from ftkit.errors import ModelFileError
from ftkit.formats import archives, unpack_cache

VEC = b"2 2\npear 1 2\ntide 3 4\n"


@pytest.fixture(autouse=True)
def models_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(unpack_cache, "get_cache_directory", lambda: tmp_path / "cache")
    return tmp_path / "cache" / "models"


@pytest.fixture
def unpack_calls(monkeypatch):
    calls, unpack_model = [], archives.unpack_model

    def record_call(file, name, output):
        calls.append(name)
        unpack_model(file, name, output)

    monkeypatch.setattr(archives, "unpack_model", record_call)
    return calls


def create_zip(members, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def create_tar():
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo("model.bin"))
    return buffer.getvalue()


def load_content(directory, content):
    (directory / "download").write_bytes(content)
    return ftkit.load_model(directory / "download")


def list_entries(models_directory):
    return [path for path in models_directory.glob("*/*") if path.name != "source"]


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".xz", ".zst"])
@pytest.mark.parametrize("format", ["ftkit", "fasttext", "vec"])
def test_compressed_model_loads(format, suffix, tmp_path):
    load_content(tmp_path, VEC).save_model(tmp_path / "model", format)
    path = write_input_file(tmp_path / f"model{suffix}", (tmp_path / "model").read_bytes())
    assert ftkit.load_model(path)["tide"].tolist() == [3, 4]


def test_zip_prefers_the_binary_model(classifier, classifier_path, tmp_path):
    members = {"README": b"text", "wiki.vec": VEC, "__MACOSX/._wiki.bin": b"metadata"}
    content = create_zip(members | {"wiki.bin": classifier_path.read_bytes()})
    assert load_content(tmp_path, content).labels == classifier.labels


@pytest.mark.parametrize(
    "content", [gzip.compress(VEC), create_zip({"glove.txt": VEC})], ids=["gz", "zip"]
)
def test_bytes_and_pipes_are_unpacked_without_the_cache(content, models_directory):
    read_descriptor, write_descriptor = os.pipe()
    os.write(write_descriptor, content)
    os.close(write_descriptor)
    models = ftkit.load_model(f"/dev/fd/{read_descriptor}"), ftkit.Model.from_bytes(content)
    os.close(read_descriptor)
    assert [model.words for model in models] == [["pear", "tide"]] * 2
    assert not models_directory.exists()


def test_uncompressed_file_with_a_gz_suffix_loads(tmp_path):
    """Some browsers decompress a download and keep its name."""
    (tmp_path / "model.vec.gz").write_bytes(VEC)
    assert ftkit.load_model(tmp_path / "model.vec.gz").words == ["pear", "tide"]


def test_concurrent_loads_unpack_once(tmp_path, unpack_calls):
    path = write_input_file(tmp_path / "model.vec.gz", VEC)
    with ThreadPoolExecutor(4) as pool:
        assert {model.dim for model in pool.map(ftkit.load_model, [path] * 8)} == {2}
    assert len(unpack_calls) == 1


def test_rewrite_with_equal_size_and_mtime_is_not_stale(tmp_path, models_directory):
    path = tmp_path / "model.vec.gz"
    for value in 5, 6:
        path.write_bytes(gzip.compress(b"pear %d\n" % value, compresslevel=0, mtime=0))
        os.utime(path, (0, 0))
        assert ftkit.load_model(path)["pear"].tolist() == [value]
    assert len(list_entries(models_directory)) == 1


def test_entry_of_a_deleted_archive_is_removed(tmp_path, models_directory):
    for name in "first.gz", "second.gz":
        ftkit.load_model(path := write_input_file(tmp_path / name, VEC))
        path.unlink()
    assert len(list_entries(models_directory)) == 1


def test_cache_is_private(tmp_path, models_directory):
    load_content(tmp_path, gzip.compress(VEC))
    (entry,) = list_entries(models_directory)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (entry, *entry.parents[:3])]
    assert modes == [0o400, 0o700, 0o700, 0o700]


def test_unwritable_cache_falls_back_to_memory(tmp_path):
    (tmp_path / "cache").write_text("not a directory")
    with pytest.warns(ftkit.FtkitWarning, match="unpacked into memory"):
        assert load_content(tmp_path, gzip.compress(VEC)).dim == 2


def test_member_name_is_not_used_as_a_path(tmp_path):
    for name in "../../../escaped.vec", str(tmp_path / "escaped.vec"):
        assert load_content(tmp_path, create_zip({name: VEC})).dim == 2
    assert not list(tmp_path.rglob("escaped.vec"))


@pytest.mark.parametrize("pack", [gzip.compress, lambda content: create_zip({"a.vec": content})])
def test_excessive_expansion_is_refused(pack, tmp_path, models_directory, monkeypatch):
    monkeypatch.setattr(archives, "MIN_SIZE_LIMIT", 3_000_000)
    with pytest.raises(ModelFileError, match="expands to more than 3,000,000 bytes"):
        load_content(tmp_path, pack(b"pear 1 2\n" * 500_000))
    assert not list_entries(models_directory)


def test_compressed_text_is_refused_before_any_write():
    archive, output = io.BufferedReader(io.BytesIO(gzip.compress(b"a ripe pear\n"))), io.BytesIO()
    with pytest.raises(ModelFileError, match="not a model"):
        archives.unpack_model(archive, "text.gz", output)
    assert output.getvalue() == b""


@pytest.mark.parametrize(
    "content", [gzip.compress(VEC), create_zip({"a.vec": VEC})], ids=["gz", "zip"]
)
def test_damaged_archive_is_refused_or_unchanged(content):
    rng = random.Random(0)
    damaged_contents = [content[:size] for size in range(len(content))]
    for offset in rng.choices(range(len(content)), k=200):
        damaged_contents.append(content[:offset] + rng.randbytes(1) + content[offset + 1 :])
    for damaged in damaged_contents:
        with suppress(ModelFileError):
            assert ftkit.Model.from_bytes(damaged)["tide"].tolist() == [3, 4]


OTHER_FILES = {
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n",
    "git-annex pointer": b"/annex/objects/SHA256E-s9--00.bin\n",
    "HTML page": b"\n<!DOCTYPE html>\n<html><title>404</title></html>",
    "XML document": b'<?xml version="1.0"?>\n<Error><Code>AccessDenied</Code></Error>',
    "error message in JSON": b'{"error":"Invalid username or password."}',
    "server's error message": b"Entry not found",
    "word2vec's binary format": b"1 4\npear " + np.float32([0.5, -1, 0.25, 2]).tobytes(),
    "floret hash table": b"50000 2 4 5 2 2166136261 < >\n0 0.1 0.2\n",
    "gensim's own format": b"\x80\x04\x8c\x16gensim.models.fasttext",
    "Python pickle": pickle.dumps([1]),
    "GGUF model": b"GGUF\3\0\0\0",
    "HDF5 file": b"\x89HDF\r\n\x1a\n",
    "NumPy array": b"\x93NUMPY\1\0",
    "tar archive": create_tar(),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("description", OTHER_FILES)
def test_other_file_is_named(description, pack, tmp_path):
    with pytest.raises(ModelFileError, match=description):
        load_content(tmp_path, pack(OTHER_FILES[description]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (create_zip({}), "empty zip archive"),
        (create_zip({"a.vec": VEC, "b.vec": VEC}), r"2 files .*\(a.vec, b.vec\)"),
        (create_zip({"archive/data.pkl": b"x"}), "PyTorch checkpoint"),
        (create_zip({"a.vec": VEC}, zipfile.ZIP_BZIP2), "not compressed with Deflate"),
        (create_zip({"a.vec": VEC})[:60], "truncated or damaged zip archive"),
        (gzip.compress(create_zip({"a.vec": VEC})), "inside another archive"),
        (gzip.compress(VEC)[:-9], "cannot decompress"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_archive_is_named(content, message, tmp_path):
    with pytest.raises(ModelFileError, match=message):
        load_content(tmp_path, content)


def test_vectors_that_resemble_a_signature_load(tmp_path):
    assert load_content(tmp_path, b"<html> 1 2\npear 3 4\n").words == ["<html>", "pear"]


def test_other_url_is_not_downloaded():
    with pytest.raises(ModelFileError, match="download it, or give an hf:// URL"):
        ftkit.load_model("http://127.0.0.1/model.bin")
