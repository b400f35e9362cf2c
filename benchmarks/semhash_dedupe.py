"""Deduplicate with SemHash: semhash_dedupe.py RECORDS.jsonl VECTORS.npy THRESHOLD

It gets ftkit's vectors, so its time excludes encoding, and only the search can affect its recall.
"""

import sys

import numpy as np
import orjson
from semhash import SemHash

records_path, vectors_path, threshold = sys.argv[1:]
with open(records_path, "rb") as file:
    records = list(map(orjson.loads, file))
index = SemHash.from_embeddings(np.load(vectors_path), records, model=None, columns=["text"])
for record in index.self_deduplicate(float(threshold)).selected:
    sys.stdout.buffer.write(orjson.dumps(record) + b"\n")
