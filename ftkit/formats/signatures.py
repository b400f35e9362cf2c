"""Identify the files that users mistake for models, so that the error can name the cause."""

import re

from ftkit.errors import ModelFileError

HEAD_BYTES = 1024
# A text row of vectors, after an optional header. Its word may resemble any signature.
VECTOR_ROW = rb"(\d+ \d+\r?\n)?+\S+[ \t][-+.\deE \t\r]+(\n|\Z)"
DOWNLOAD_FAILED = "not a model; the download probably failed"
DIAGNOSES = {  # a pattern for the start of the file: what the file is
    rb"\Z": "is empty",
    rb"version https://git-lfs": "is a Git LFS pointer; run `git lfs pull` to get the model",
    rb"/annex/objects/": "is a git-annex pointer; run `git annex get` to get the model",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|!--|html|head|body)": (
        f"is an HTML page, {DOWNLOAD_FAILED}"
    ),
    rb"\s*<(\?xml|Error>)": f"is an XML document, {DOWNLOAD_FAILED}",
    rb'\s*\{\s*"(error|message|detail)"': f"is an error message in JSON, {DOWNLOAD_FAILED}",
    rb"(?i)(40\d:? )?((entry|repository) )?not found\s*\Z": (
        f"is a server's error message, {DOWNLOAD_FAILED}"
    ),
    rb"\d+ \d+\n\S+ .{0,255}?[\0-\x08\x0e-\x1f]": (
        "is in word2vec's binary format; convert it with gensim's "
        "`save_word2vec_format(path, binary=False)`"
    ),
    rb"(\d+ ){6}\S \S\r?\n": "is a floret hash table, which only spaCy reads",
    rb"\x80[\2-\5].*gensim": (
        "is in gensim's own format; export it with `save_facebook_model` or `save_word2vec_format`"
    ),
    rb"\x80[\2-\5]": "is a Python pickle; load it with the program that wrote it",
    rb"GGUF[\1-\3]\0": "is a GGUF model, not a fastText model",
    rb"\x89HDF\r\n": "is an HDF5 file, not a fastText model",
    rb"PK\x03\x04": "is a zip archive inside another archive; extract it first",
    rb".{257}ustar": "is a tar archive; extract the model first",
    # Without a magic number, the int32 settings `loss` and `model` are at offsets 24 and 28.
    rb".{24}[\1-\3].{3}[\1-\3]\0{3}.{25}": (
        "is from a fastText older than format version 11, which fastText also refuses"
    ),
}


def check_signature(head: bytes, name: str) -> None:
    """Raise ModelFileError if `head`, the start of the file `name`, has a known other format."""
    head = head[:HEAD_BYTES]
    if re.match(VECTOR_ROW, head):
        return
    for pattern, diagnosis in DIAGNOSES.items():
        if re.match(pattern, head, re.DOTALL):
            raise ModelFileError(f"{name} {diagnosis}")
