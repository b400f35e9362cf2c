"""Run the command line with 64 emulated cores: python -m benchmarks.emulate_threads COMMAND ...

Each thread yields the CPU between reading its rows and writing them, so its gradients are about as
stale as on a machine with 64 cores. This measures model quality, not speed.
"""

import os
from typing import Any

from llvmlite import ir
from numba import types

from ftkit import cli
from ftkit.kernels.native import inline
from ftkit.kernels.native.store import get_cache_directory
from ftkit.kernels.native.views import call_function, register_lowering
from ftkit.kernels.training import output_update
from ftkit.kernels.training.minibatch import Minibatch
from ftkit.kernels.training.step_size import scale_errors
from ftkit.training.cpu import hogwild


@register_lowering(os.sched_yield, lambda: types.int32())
def _sched_yield(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return call_function(builder, "sched_yield", ir.IntType(32))


@inline
def _yield_and_scale_errors(batch: Minibatch, learning_rate: float) -> None:
    os.sched_yield()
    scale_errors(batch, learning_rate)


if __name__ == "__main__":
    os.environ["FTKIT_CACHE_DIR"] = str(get_cache_directory() / "emulated-threads")
    output_update.scale_errors, hogwild.get_cpu_count = _yield_and_scale_errors, lambda: 64
    cli.main()
