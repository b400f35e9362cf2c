"""Options, each declared once. Flags, validation, stored settings and help derive from that.

`spec` declares and parses options. Every other module defines a group: a frozen dataclass, which
includes another group by inheriting from it.
"""

from ftkit.options.common import (
    POOLINGS,
    EncodingOptions,
    InputOptions,
    PoolingOptions,
    TextFieldOptions,
    ThreadOptions,
    VerbosityOptions,
)
from ftkit.options.export import ExportOptions
from ftkit.options.prediction import AUTO, LabelCount, PredictionOptions, RankingOptions
from ftkit.options.quantize import QuantizeOptions
from ftkit.options.spec import (
    OptionGroup,
    format_close_match,
    get_specs,
    option,
    parse_byte_size,
    parse_number,
    parse_options,
    raise_first_conflict,
)
from ftkit.options.training import (
    DECLARED,
    LOSSES,
    MAX_DIM,
    MODES,
    NORMAL_FORMS,
    NORMALIZATIONS,
    QUANTIZE_OPTION_NAMES,
    Options,
    get_flag,
    load_stored_options,
    make_options,
)

__all__ = [
    "AUTO",
    "DECLARED",
    "LOSSES",
    "MAX_DIM",
    "MODES",
    "NORMALIZATIONS",
    "NORMAL_FORMS",
    "POOLINGS",
    "QUANTIZE_OPTION_NAMES",
    "EncodingOptions",
    "ExportOptions",
    "InputOptions",
    "LabelCount",
    "OptionGroup",
    "Options",
    "PoolingOptions",
    "PredictionOptions",
    "QuantizeOptions",
    "RankingOptions",
    "TextFieldOptions",
    "ThreadOptions",
    "VerbosityOptions",
    "format_close_match",
    "get_flag",
    "get_specs",
    "load_stored_options",
    "make_options",
    "option",
    "parse_byte_size",
    "parse_number",
    "parse_options",
    "raise_first_conflict",
]
