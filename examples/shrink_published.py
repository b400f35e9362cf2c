"""Shrink a published model to a size budget.

python examples/shrink_published.py cc.en.300.bin 50MB small.bin
"""

import sys

import ftkit

source, budget, target = sys.argv[1:]
ftkit.load_model(source).shrink(budget=budget, verbose=2).save_model(target)
for group, result in ftkit.compare(source, target).items():
    print(f"{group:8} {result['words']:7,} words  mean cosine {result['cosine']:.3f}")
