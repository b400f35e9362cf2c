"""ftkit's format: its layout and its checksums."""

import json
import pickle
import zlib
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from support import run_expecting_error, run_ftkit

import ftkit
import ftkit.util
from ftkit.errors import ModelFileError
from ftkit.formats import safetensors

VERSION_1_PATH = Path(__file__).parent.parent / "stored/v1-classifier.bin"
ARRAY_NAMES = ["entries", "counts", "bucket_gaps", "words", "ngrams", "output"]


def parse_header(path):
    content = path.read_bytes()
    data_start = 8 + int.from_bytes(content[:8], "little")
    return json.loads(content[8:data_start]), data_start


def flip_bit(path, array_name, output_directory):
    """Return the path of a copy with one bit flipped in the array's first byte."""
    header, data_start = parse_header(path)
    content = bytearray(path.read_bytes())
    content[data_start + header[array_name]["data_offsets"][0]] ^= 1
    (damaged_path := output_directory / "damaged.bin").write_bytes(content)
    return damaged_path


def test_the_safetensors_library_reads_the_file(classifier, classifier_path):
    with safe_open(classifier_path, "numpy") as file:
        np.testing.assert_array_equal(file.get_tensor("output"), classifier.get_output_matrix())


def test_loading_and_saving_changes_no_byte(classifier, classifier_path, tmp_path):
    classifier.save_model(tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == classifier_path.read_bytes()


def test_each_checksum_is_the_crc32_of_its_array(classifier, tmp_path, monkeypatch):
    monkeypatch.setattr(safetensors, "CHECKSUM_CHUNK_BYTES", 3000)
    monkeypatch.setattr(safetensors, "WRITE_CHUNK_BYTES", 700)
    classifier.save_model(path := tmp_path / "model")
    header, data_start = parse_header(path)
    crcs, body = header.pop("__metadata__")["array_crcs"], path.read_bytes()[data_start:]
    expected = [zlib.crc32(body[slice(*entry["data_offsets"])]) for entry in header.values()]
    assert [int(crc, 16) for crc in crcs.split()] == expected


def test_a_later_version_is_refused(classifier_path):
    content = bytearray(classifier_path.read_bytes().replace(b'"version":"2"', b'"version":"3"', 1))
    header = content[: parse_header(classifier_path)[1]]
    content[safetensors.HEADER_CRC_SPAN] = safetensors.compute_header_crc(header)
    with pytest.raises(ModelFileError, match="version 3; upgrade"):
        ftkit.Model.from_bytes(content)


def test_a_changed_setting_is_refused(classifier_path):
    content = classifier_path.read_bytes().replace(b'maxn\\": 4', b'maxn\\": 5', 1)
    with pytest.raises(ModelFileError, match="header does not match its checksum"):
        ftkit.Model.from_bytes(content)


@pytest.mark.parametrize("array_name", ARRAY_NAMES)
def test_a_small_model_is_verified_on_load(array_name, classifier_path, tmp_path):
    with pytest.raises(ModelFileError, match=f"'{array_name}'.*checksum"):
        ftkit.load_model(flip_bit(classifier_path, array_name, tmp_path))


def test_a_small_version_1_model_is_verified_on_load(tmp_path):
    with pytest.raises(ModelFileError, match="checksum"):
        ftkit.load_model(flip_bit(VERSION_1_PATH, "words", tmp_path))


@pytest.mark.usefixtures("large_files")
@pytest.mark.parametrize("array_name", ["entries", "counts", "bucket_gaps", "output"])
def test_a_large_model_verifies_all_but_its_tables_on_load(array_name, classifier_path, tmp_path):
    with pytest.raises(ModelFileError, match=f"'{array_name}'.*checksum"):
        ftkit.load_model(flip_bit(classifier_path, array_name, tmp_path))


FULL_READS = {
    "save": lambda model, path: model.save_model(path.with_name("copy.bin")),
    "export": lambda model, path: model.save_model(path.with_name("copy.bin"), "fasttext"),
    "pickle": lambda model, path: pickle.dumps(model),
    "shrink": lambda model, path: model.shrink(verbose=0),
    "quantize": lambda model, path: model.quantize(verbose=0),
    "reduce": lambda model, path: ftkit.util.reduce_model(model, 2),
    "matrix": lambda model, path: model.get_input_matrix(),
    "neighbors": lambda model, path: model.get_nearest_neighbors("apple"),
    "continue": lambda model, path: ftkit.train_supervised(
        ["__label__sea tide"], continueFrom=path, verbose=0
    ),
}


@pytest.mark.usefixtures("large_files")
@pytest.mark.parametrize("operation", FULL_READS)
@pytest.mark.parametrize("array_name", ["words", "ngrams"])
def test_a_large_table_is_verified_before_it_is_read_whole(
    array_name, operation, classifier_path, tmp_path
):
    model = ftkit.load_model(path := flip_bit(classifier_path, array_name, tmp_path))
    with pytest.raises(ModelFileError, match=f"'{array_name}'.*checksum"):
        FULL_READS[operation](model, path)


@pytest.mark.usefixtures("large_files")
def test_a_large_version_1_model_is_verified_before_it_is_saved(tmp_path):
    model = ftkit.load_model(flip_bit(VERSION_1_PATH, "output", tmp_path))
    with pytest.raises(ModelFileError, match="checksum"):
        model.save_model(tmp_path / "copy.bin")


def test_convert_refuses_a_damaged_model(classifier_path, tmp_path):
    path = flip_bit(classifier_path, "ngrams", tmp_path)
    assert "checksum" in run_expecting_error("convert", path, tmp_path / "copy.bin")


def test_info_describes_the_file(classifier_path):
    info = json.loads(run_ftkit("info", classifier_path, "-verify", "-json"))
    assert (info["labels"], info["settings"]["wordNgrams"], info["checksum"]) == (4, 2, "ok")
    total = info["bytes"].pop("total")
    assert total - sum(info["bytes"].values()) == parse_header(classifier_path)[1]
