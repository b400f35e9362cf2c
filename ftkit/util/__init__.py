"""The counterpart of `fasttext.util`, which also has its functions in a submodule `util`."""

from ftkit.util.util import download_model, find_nearest_neighbor, reduce_model, test

__all__ = ["download_model", "find_nearest_neighbor", "reduce_model", "test"]
