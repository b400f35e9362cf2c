"""Rehash a densely occupied n-gram table to smaller sizes, by each method.

The published experiment took 2,000,000 rows to 1,000,000, 500,000, 800,000 and 750,000, and found
that order of fidelity, with `avg` above `max`. Here the table and the sizes shrink together.

python examples/rehashing.py corpus.txt [BUCKETS]
"""

import sys

import ftkit

bucket_count = int(sys.argv[2]) if sys.argv[2:] else 80_000
model = ftkit.train_unsupervised(sys.argv[1], bucket=bucket_count)
print(f"{len(model.weights.ngram_rows) / bucket_count:.0%} of the buckets are in use")
print("rows       avg    max    default")
results = []
for fraction in 0.5, 0.25, 0.4, 0.375:
    options = dict(size=int(fraction * bucket_count), vocab=len(model.words) // 4, verbose=0)
    shrunk_models = (model.shrink(method=method, **options) for method in ("avg", "max", None))
    results.append([ftkit.compare(model, shrunk)["dropped"]["cosine"] for shrunk in shrunk_models])
    print(f"{options['size']:<8}", *(f"{cosine:6.3f}" for cosine in results[-1]))
print("avg above max:", all(avg_cosine > max_cosine for avg_cosine, max_cosine, _ in results))
print("published order of sizes:", results == sorted(results, reverse=True))
