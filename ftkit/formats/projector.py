"""The files of TensorBoard's embedding projector."""

import os
from pathlib import Path

from ftkit.atomic import StrPath, atomic_write
from ftkit.errors import OptionError
from ftkit.formats.text_output import format_vector_lines
from ftkit.formats.vec import CHUNK_FLOATS
from ftkit.model.embedder import Embedder
from ftkit.overwrite import check_outputs
from ftkit.parallel import chunk_slices, map_ordered
from ftkit.terminal import escape_control_characters, escape_spreadsheet_cell
from ftkit.text.vocabulary import decode_entries

FILE_NAMES = VECTORS_NAME, METADATA_NAME, _ = (
    "vectors.tsv",
    "metadata.tsv",
    "projector_config.pbtxt",
)
CONFIG = f"""embeddings {{
  tensor_name: "words"
  tensor_path: "{VECTORS_NAME}"
  metadata_path: "{METADATA_NAME}"
}}
"""


def write_projector(
    embedder: Embedder, directory: StrPath, limit: int | None, model_path: str
) -> None:
    """Write the first `limit` words to `directory`. No file may replace `model_path`."""
    if os.path.exists(directory) and not os.path.isdir(directory):
        raise OptionError(f"cannot write to {os.fspath(directory)}: it is a file, not a directory")
    os.makedirs(directory, exist_ok=True)
    paths = [Path(directory, name) for name in FILE_NAMES]
    check_outputs(paths, [model_path])
    embedder.weights.verify_checksums()
    words = decode_entries(embedder.weights.vocabulary.word_texts[:limit])

    def format_chunk(ids: slice) -> bytes:
        vectors = embedder.embed_word_ids(ids, thread_count=1)
        return bytes(format_vector_lines(vectors, trailing=False)).replace(b" ", b"\t")

    vectors_path, metadata_path, config_path = paths
    with atomic_write(vectors_path) as vectors_file, atomic_write(metadata_path) as metadata_file:
        chunks = chunk_slices(len(words), CHUNK_FLOATS // embedder.dim)
        vectors_file.writelines(map_ordered(format_chunk, chunks))
        # The projector skips blank lines, and the rank keeps a word of white space from being one.
        metadata_file.write(b"word\trank\n")
        for rank, word in enumerate(words, 1):
            cell = escape_spreadsheet_cell(escape_control_characters(word).encode())
            metadata_file.write(b"%s\t%d\n" % (cell, rank))
    with atomic_write(config_path) as config_file:
        config_file.write(CONFIG.encode())
