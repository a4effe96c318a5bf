"""Child processes that run this very code, whatever the working folder holds."""

import gc
import importlib
import json
import os
import signal
import sys
import threading
from types import ModuleType


def python_command(module: str, *arguments: str) -> list[str]:
    """Returns `python -m module`, with this process's import path in place of the working folder."""
    start = (
        "import json, runpy, sys; sys.path[:] = json.loads(sys.argv.pop(1));"
        "runpy.run_module(sys.argv.pop(1), run_name='__main__')"
    )
    return [sys.executable, "-P", "-c", start, json.dumps(sys.path), module, *arguments]


def import_without_gc(module: str) -> ModuleType:
    """Imports a module, and keeps the garbage collector off the half million objects of torch and Lightning.

    It would go through them during the import, between runs and at exit: a quarter of a short command's time.
    """
    if module not in sys.modules and gc.isenabled():
        gc.disable()
        try:
            importlib.import_module(module)
            gc.freeze()
        finally:
            gc.enable()
    return importlib.import_module(module)


def exit_with_parent(parent: int) -> None:
    """Ends this process within a second of its parent's death, so that kill -9 leaves no orphan training."""

    def watch() -> None:
        while os.getppid() == parent:
            threading.Event().wait(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def describe_exit(status: int) -> str:
    """Puts a child's return code into words."""
    if status >= 0:
        return f"exited with status {status}"
    hint = ", as when memory runs out" if status == -signal.SIGKILL else ""
    return f"was killed by {signal.Signals(-status).name}{hint}"
