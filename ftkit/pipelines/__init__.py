"""Score, filter, embed, search and deduplicate corpora, one shard at a time.

`run` finds the shards (`discovery`) and sends each to an engine (`engines`, `ray_engine`). There,
`shard` parses batches of records (`readers`: `jsonl`, `delimited`, `parquet`), runs the model
(`batch_scorer`) and writes the results (`sinks`) to temporary files, which `outputs` commits and
`manifest` records. `top_fraction` adds a first pass for -keepTop.

`search` and `dedupe` hold all vectors in a `corpus`, which computes them or reads `stored_vectors`.
They also read `plain_text`.
"""
