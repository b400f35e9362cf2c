"""The functions that kernels may call, and the decorators that register them."""

from collections.abc import Callable
from typing import Any

ENTRY = "entry"  # the one exported symbol of a compiled kernel
SUBROUTINES: dict[Callable[..., Any], bool] = {}  # function -> whether it is always inlined


def noinline[Function: Callable[..., Any]](function: Function) -> Function:
    """Register a subroutine that is never inlined, so that profiles show it."""
    SUBROUTINES[function] = False
    return function


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Register a subroutine that is always inlined, so that constant arguments specialize it."""
    SUBROUTINES[function] = True
    return function
