"""Process-wide settings for the commands that read one table and exit."""

import gc
import importlib.util
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_SWITCH_INTERVAL_SECONDS = 2e-4
# scipy.special reads every attribute of numpy, which imports these though it calls neither.
_UNUSED_NUMPY_MODULES = ("f2py", "testing")


def limit_memory() -> None:
    """Keep the memory of a long, slow read small. Call it before polars is imported."""
    _limit_read_ahead()
    # Otherwise jemalloc, the allocator of polars, holds freed pages for over a second.
    os.environ.setdefault("_RJEM_MALLOC_CONF", "dirty_decay_ms:0,muzzy_decay_ms:0")


@contextmanager
def configure_single_pass() -> Iterator[None]:
    """Make one pass over a table fast. Enter it before polars and scipy are imported."""
    # The cycle collector would only walk the imported libraries, now and again at exit.
    gc.disable()
    _limit_read_ahead()
    for name in _UNUSED_NUMPY_MODULES:
        _defer_numpy_import(name)
    # Freeing a large block raises glibc's mmap and trim thresholds to its size (see mallopt(3)).
    # Otherwise the arrays of each batch are returned to the kernel and page-faulted in again.
    bytes(2**24)
    # While a thread imports scipy, each call of polars or numpy waits this long to regain the GIL.
    previous_interval = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_INTERVAL_SECONDS)
    try:
        yield
    finally:
        sys.setswitchinterval(previous_interval)
        gc.freeze()
        gc.enable()


def _limit_read_ahead() -> None:
    """Stop polars from buffering far ahead of the reader."""
    for file_format in ("CSV", "NDJSON"):
        os.environ.setdefault(f"POLARS_{file_format}_CHUNK_SIZE", str(2**20))


def _defer_numpy_import(name: str) -> None:
    """Make the submodule `name` of numpy load when one of its attributes is first read."""
    import numpy as np

    if name in vars(np) or not (spec := importlib.util.find_spec(f"numpy.{name}")):
        return
    if spec.loader:
        spec.loader = importlib.util.LazyLoader(spec.loader)
        sys.modules[spec.name] = vars(np)[name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
