# SPDX-License-Identifier: MIT
"""Copied to /etc/ipython/startup/, this turns on gpuquota's explanations in every notebook.

It only finds the extension, so the copy stays right through an upgrade, and does nothing once
gpuquota has been removed. It runs among the user's own variables, and must leave none behind.
"""


def _gpuquota_load(path: str) -> None:
    import importlib.machinery
    import os
    import sys
    import types

    if "gpuquota" in sys.modules or not os.path.exists(path):
        return
    # The extension would only print a SyntaxError in the Python 3.6 of Rocky 8.
    if sys.version_info < (3, 7):  # noqa: UP036
        return
    module = types.ModuleType("gpuquota")
    importlib.machinery.SourceFileLoader("gpuquota", path).exec_module(module)
    sys.modules["gpuquota"] = module
    sys.modules["IPython"].get_ipython().extension_manager.load_extension("gpuquota")


_gpuquota_load("@DATADIR@/gpuquota/ipython/gpuquota.py")
del _gpuquota_load
