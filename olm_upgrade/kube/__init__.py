"""The client for an API server. It is the only package that imports `kubernetes`."""

import importlib
import sys


def import_kubernetes_lazily() -> None:
    """Import `kubernetes` with its subpackages deferred until their first use, which halves its import time.

    The import mode is process-wide, so call this before any thread starts.
    """
    previous_mode, previous_filter = sys.get_lazy_imports(), sys.get_lazy_imports_filter()
    sys.set_lazy_imports_filter(lambda importer, _imported, _names: importer == "kubernetes")
    sys.set_lazy_imports("all")
    try:
        importlib.import_module("kubernetes")
    finally:
        sys.set_lazy_imports(previous_mode)
        sys.set_lazy_imports_filter(previous_filter)
