"""Decorators that compile CPU kernels and their inlined helpers with numba."""

import functools
import inspect
import sys
import zlib
from collections.abc import Callable
from typing import Any

import numba
from numba.core.registry import CPUDispatcher

from stereosplat.store.hyperparameters import get_constants

# PyTorch uses OpenMP. Where numba links the same runtime, the two then share one thread pool.
numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]

# All of LLVM's fast-math flags except nnan and ninf, which assume that NaN and infinity never occur.
FAST_MATH = ("nsz", "arcp", "contract", "afn", "reassoc")
_OPTIONS = {"fastmath": set(FAST_MATH), "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any], parallel: bool = False) -> Any:
    """Compile `function` with fast math, releasing the GIL, and cache it on disk.

    numba invalidates its cache only when the function's own file changes, so the checksum of its dependencies is
    appended to the name under which it is cached.
    """
    function.__qualname__ += f"_{compute_source_checksum(function.__module__)}"
    return numba.njit(function, cache=True, nogil=True, parallel=parallel, **_OPTIONS)


@functools.cache
def compute_source_checksum(module_name: str) -> int:
    """Return the CRC-32 of a module's constants and of the source of its transitive imports from this package."""
    modules = [sys.modules[module_name]]
    for module in modules:  # breadth-first: the list grows during iteration
        imported = {inspect.getmodule(value) for value in _list_global_values(module)} - {None, *modules}
        modules += [other for other in imported if other and other.__name__.startswith("stereosplat.")]
    sources = sorted(map(inspect.getsource, modules[1:]))
    constants = sorted(str(get_constants(module)) for module in modules)
    return zlib.crc32("".join(sources + constants).encode())


def _list_global_values(module: Any) -> list[Any]:
    """Omit a package's submodules that only other code imports, or the checksum would depend on the import order."""
    names = module.__loader__.get_code(module.__name__).co_names if hasattr(module, "__path__") else vars(module)
    return [vars(module).get(name) for name in names]


class _Helper(CPUDispatcher):
    """A function that is inlined and cannot allocate, which removes the atomic reference counting of its arrays.

    It has no CPython wrapper, whose compilation would add half to that of a kernel. A call from Python uses a copy.
    """

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        options = _OPTIONS | options | {"forceinline": True, "_nrt": False}
        super().__init__(function, targetoptions=options | {"nopython": True, "no_cpython_wrapper": True})
        self._get_wrapped_copy = functools.cache(lambda: numba.njit(function, **options))

    def __call__(self, *arguments: Any) -> Any:
        return self._get_wrapped_copy()(*arguments)


parallel_kernel = functools.partial(kernel, parallel=True)
helper: Any = _Helper
# A parallel kernel loaded from the cache has had one more optimization pass than a freshly compiled one. With fast math
# that can reassociate a long expression, so a resumed training would differ from an uninterrupted one. These helpers
# disallow reassociation.
ordered_helper: Any = functools.partial(_Helper, fastmath={"contract"})
