"""A sample of a corpus's passages: sentences, or parts of long ones, for the teacher to embed."""

import heapq
import re
from collections.abc import Iterable, Iterator
from zlib import crc32

from ftkit.text.sources import TextChunk
from ftkit.text.string_array import compile_label_pattern, decode_text

MIN_CHARACTERS, MAX_CHARACTERS = 20, 100
# The first alternative that matches: a sentence, whole words, or text that has no spaces.
PASSAGE = re.compile(
    rf"\S.{{{MIN_CHARACTERS},{MAX_CHARACTERS}}}?(?:[.!?](?=\s)|[。！？])"
    rf"|\S.{{0,{MAX_CHARACTERS}}}(?!\S)|\S{{1,{MAX_CHARACTERS}}}"
)


class PassageSampler:
    """Keeps the `capacity` distinct passages of lowest priority, in bounded memory.

    A priority is a hash, so the sample does not depend on the order of the lines, and a corpus that
    has grown reuses most of the cached vectors. Every line gives one passage before any line gives
    two, because passages of one line share their topic.
    """

    def __init__(self, capacity: int, label_prefix: str) -> None:
        self._capacity, self._label_pattern = capacity, compile_label_pattern(label_prefix)
        self._priorities: dict[str, int] = {}
        self._max_priority = float("inf")

    def sample_chunks(self, chunks: Iterable[TextChunk]) -> Iterator[TextChunk]:
        """Yield `chunks` unchanged, so that the same pass can count the words."""
        for chunk in chunks:
            text = self._label_pattern.sub("", decode_text(chunk.data, "replace"))
            for line in text.split("\n"):
                self._add_line(line)
            if len(self._priorities) > 2 * self._capacity:
                self._priorities = {text: self._priorities[text] for text in self.list_passages()}
                self._max_priority = max(self._priorities.values())
            yield chunk

    def _add_line(self, line: str) -> None:
        passages = {passage.rstrip() for passage in PASSAGE.findall(line)}
        hashed = sorted((crc32(passage.encode()), passage) for passage in passages)
        for rank, (_, passage) in enumerate(hashed):
            # A second hash: the least of a line's first hashes would favor long lines.
            priority = rank << 32 | crc32(passage.encode()[::-1])
            if priority > self._max_priority:
                break
            self._priorities[passage] = min(priority, self._priorities.get(passage, priority))

    def list_passages(self) -> list[str]:
        """Return the sample, by ascending priority."""
        return heapq.nsmallest(self._capacity, self._priorities, self._priorities.__getitem__)
