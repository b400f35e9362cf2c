import pytest

from ftkit.options.plot import PlotOptions
from ftkit.pipelines.discovery import find_shards
from ftkit.plotting.records import read_corpus


@pytest.mark.parametrize(
    ("name", "content", "encoding"),
    [
        ("table.txt", "id\ttext\r\n1\tripe pear\r\n2\trusty nail\r\n", "utf-16"),
        ("part-0", "id;text\n1;ripe pear\n2;rusty nail\n", "utf-8-sig"),
        ("part-0", '{"text": "ripe pear"}\n{"text": "rusty nail"}\n', "utf-16"),
        ("lines.txt", "ripe pear\nrusty nail\n", "utf-16"),
    ],
)
def test_records_are_detected_by_content(tmp_path, name, content, encoding):
    (path := tmp_path / name).write_bytes(content.encode(encoding))
    chunks = read_corpus(find_shards([str(path)], ())[0], PlotOptions(label="__label__"))
    assert b"".join(chunk.data for chunk in chunks) == b"ripe pear\nrusty nail\n"
