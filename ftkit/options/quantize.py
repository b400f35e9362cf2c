"""The options of fastText's `quantize`."""

from dataclasses import dataclass

from ftkit.options.spec import OptionGroup, option


@dataclass(frozen=True, kw_only=True)
class QuantizeOptions(OptionGroup):
    """fastText's training commands accept these flags too, and no mode uses them."""

    cutoff: int = option(0, "Number of input rows to keep; 0 for all.", modes=(), minimum=0)
    retrain: bool = option(False, "Train on -input again after the cutoff.", modes=())
    qnorm: bool = option(False, "Quantize the norm of each row separately.", modes=())
    qout: bool = option(False, "Quantize the output matrix too.", modes=())
    dsub: int = option(2, "Dimension of each subvector, which takes one byte.", modes=(), minimum=1)
