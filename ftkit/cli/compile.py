"""The command compile."""

from typing import Any

import click

from ftkit.cli.parsing import add_flags, define_command
from ftkit.log import logger, use_verbosity
from ftkit.options import parse_options
from ftkit.options.common import ThreadOptions


@define_command("compile", "FTKIT_CACHE_DIR=/opt/kernels ftkit compile -thread 4")
@add_flags(ThreadOptions)
def compile_all_kernels(**flags: Any) -> None:
    """Compile every kernel now, so that no later command has to.

    The code is cached in FTKIT_CACHE_DIR, by default ~/.cache/ftkit, and is specific to this CPU
    model. For a container image that runs on other x86-64 CPUs with AVX2, set
    NUMBA_CPU_NAME=haswell both here and at run time.
    """
    options = parse_options(ThreadOptions, flags)
    from ftkit.kernels import precompile
    from ftkit.kernels.native import store, target
    from ftkit.parallel import get_cpu_count

    directory, names = store.get_cache_directory(), precompile.list_kernel_names()
    uncached = precompile.find_uncached(names)
    if uncached and precompile.is_cache_writable():
        logger.info(f"Compiling {len(uncached)} of {len(names)} kernels")
        with use_verbosity(0):
            precompile.compile_kernels(uncached, options.thread or get_cpu_count())
    if precompile.find_uncached(uncached):
        message = f"cannot write to the kernel cache {directory}; set FTKIT_CACHE_DIR"
        raise click.ClickException(message)
    logger.info(f"{len(names)} kernels for the CPU {target.CPU} are cached in {directory}")


compile_all_kernels.no_args_is_help = False
COMMANDS = [compile_all_kernels]
