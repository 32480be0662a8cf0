"""How every kernel is compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Full fastmath would make every NaN test false.
_VECTORISING = {"reassoc", "contract", "nsz", "arcp"}


def _compiler(**options: Any) -> Callable[[Function], Function]:
    def compile_lazily(function: Function) -> Function:
        dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
        if not numba.config.DISABLE_JIT:
            # With no writable cache folder the kernel still works, compiled once for each process.
            try:  # noqa: SIM105
                dispatcher.enable_caching()
            except RuntimeError:
                pass
        return cast(Function, dispatcher)

    return compile_lazily


kernel = _compiler(fastmath=_VECTORISING)
exact_kernel = _compiler()  # sums in the order written
inline = _compiler(fastmath=_VECTORISING, inline="always")
