"""A model inside Ray Data. Each node's object store holds one copy of it.

python examples/ray_data.py lid.176.ftz text.txt
"""

import sys
from collections import Counter

import numpy as np

import ftkit
from ftkit.pipelines.ray_engine import connected


class BatchPredictor:
    def __init__(self, model_ref: object) -> None:
        import ray

        self.model = ray.get(model_ref)

    def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        ids, probabilities = self.model.predict_batch(batch["text"])
        labels = np.array([*self.model.labels, ""])[ids[:, 0]]
        return batch | {"label": labels, "probability": probabilities[:, 0]}


with connected(cores=2) as ray:  # a local instance; on a cluster, use `ray.init()`
    import ray.data

    model_ref = ray.put(ftkit.load_model(sys.argv[1]))
    rows = ray.data.read_text(sys.argv[2]).map_batches(
        BatchPredictor, fn_constructor_args=[model_ref], concurrency=1
    )
    print(Counter(row["label"] for row in rows.iter_rows()).most_common(10))
