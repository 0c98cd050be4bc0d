"""Does ahead of a template's snapshot what would otherwise slow the first cells."""

import ctypes
import gc
import io
import os
import warnings
from contextlib import suppress
from importlib import import_module

from .shell import Shell


def preload(shell: Shell) -> None:
    # Libraries look for get_ipython() as they load. A custom image may lack them.
    with shell.builtin_trap, suppress(ModuleNotFoundError):
        import_module("numpy.random")
        _use_libraries(shell)
    _stop_blas_threads()
    gc.collect()
    # Later collections skip these objects, and so leave their pages untouched.
    gc.freeze()
    with suppress(AttributeError):  # only glibc has it
        ctypes.CDLL(None).malloc_trim(0)


def _use_libraries(shell: Shell) -> None:
    """Reads, shows and plots a table, which loads lazy modules and fonts."""
    pandas = import_module("pandas")
    pyplot = import_module("matplotlib.pyplot")
    frame = pandas.read_csv(io.StringIO("x,y,label\n1,1.5,a\n2,2.5,b\n"))
    axes = frame.plot(x="x", y="y", title="title")
    assert shell.display_formatter is not None
    for value in frame, frame.describe(), axes.figure:
        shell.display_formatter.format(value)
    pyplot.close("all")


def _stop_blas_threads() -> None:
    """Keeps OpenBLAS's threads out of the snapshot without limiting their number.

    It stops them before any fork, and starts them again when it has work for them.
    """
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if child == 0:
        os._exit(0)
    os.waitpid(child, 0)
