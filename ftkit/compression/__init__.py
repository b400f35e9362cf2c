"""Smaller models from larger ones. Each stage is a pure function of weights.

`shrink` plans a model (`budget_allocator`, `size_estimator`) and builds it (`vectors`,
`classifiers`) in these stages: `projection` (fewer dimensions), `pruning` or `rehashing` (fewer
rows), `refit` (ridge regression) and `quantizers` (fewer bytes for a row). `comparison` measures
the loss. `quantize` is fastText's command.
"""
