import gzip
from pathlib import Path

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from shards import LINES, read_lines, write_lines

import ftkit


class MockObjectStore(fsspec.AbstractFileSystem):
    """Like s3fs, it caches listings, and `makedirs` creates a missing bucket."""

    protocol = "mockstore"

    def __init__(self):
        super().__init__()
        self.backend = MemoryFileSystem(skip_instance_cache=True)
        self.backend.store, self.backend.pseudo_dirs = {}, [""]

    def ls(self, path, detail=True, **options):
        if (path := self._strip_protocol(path)) not in self.dircache:
            entries = self.backend.ls(path)
            self.dircache[path] = [entry | {"name": entry["name"][1:]} for entry in entries]
        return [entry if detail else entry["name"] for entry in self.dircache[path]]

    def invalidate_cache(self, path=None):
        self.dircache.clear()

    def makedirs(self, path, exist_ok=False):
        self.backend.makedirs(path.partition("/")[0], exist_ok=True)

    def _open(self, path, mode="rb", **options):
        if mode != "rb":
            self.invalidate_cache()
        return self.backend.open(path, mode)

    def cat_file(self, path):
        return self.backend.cat_file(path)

    def mv(self, source, target):
        self.invalidate_cache()
        self.backend.mv(source, target)

    def rm_file(self, path):
        self.invalidate_cache()
        self.backend.rm_file(path)


@pytest.fixture
def backend():
    """The store's content, as another process would change it."""
    fsspec.register_implementation("mockstore", MockObjectStore, clobber=True)
    MockObjectStore.clear_instance_cache()
    backend = fsspec.filesystem("mockstore").backend
    backend.pipe("bucket/in/a.jsonl", LINES[0].encode())
    return backend


def test_memory_file_system_gives_the_local_output(score, classifier_path):
    score(write_lines("a.jsonl.gz"))
    memory = fsspec.filesystem("memory")
    memory.pipe("/test/model", classifier_path.read_bytes())
    memory.pipe("/test/in/a.jsonl.gz", Path("a.jsonl.gz").read_bytes())
    ftkit.score("memory://test/model", "memory://test/in", output="memory://test/out")
    actual = gzip.decompress(memory.cat_file("/test/out/a.jsonl.gz")).decode().splitlines()
    assert actual == read_lines("out/a.jsonl.gz")


def test_rerun_sees_replaced_and_new_objects(score, backend):
    score("mockstore://bucket/in")
    backend.pipe("bucket/in/a.jsonl", "\n".join(LINES[:2]).encode())
    backend.pipe("bucket/in/b.jsonl", LINES[0].encode())
    summary = score("mockstore://bucket/in")
    assert (summary["documents"], summary["skipped"]) == (3, 0)


def test_rerun_skips_unchanged_objects(score, backend):
    for expected in 0, 1:
        summary = score("mockstore://bucket/in", output="mockstore://bucket/out")
        assert summary["skipped"] == expected


def test_missing_bucket_is_not_created(score, backend):
    with pytest.raises(ftkit.FtkitError, match="the bucket 'bukcet' does not exist"):
        score("mockstore://bucket/in", output="mockstore://bukcet/out")
    assert not backend.exists("bukcet")
