"""Starting to record in a Python process as soon as it has imported PyTorch."""

import importlib.util
import sys
import threading
from contextlib import ExitStack
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any


def site_file(folder: Path, activations: bool) -> str:
    """The text of a sitecustomize.py in `folder`. It goes on to any other that it hides."""
    return f"""\
import sys
sys.path.append({str(Path(__file__).parents[2])!r})
from xbench.capture.hook import AfterTorch
sys.path.pop()
sys.meta_path.insert(0, AfterTorch({str(folder)!r}, {activations}))
sys.path.remove({str(folder)!r})
own = sys.modules.pop("sitecustomize")
try:
    import sitecustomize
except ModuleNotFoundError:
    sys.modules["sitecustomize"] = own
"""


class AfterTorch(MetaPathFinder):
    """PyTorch is not imported sooner, as a script may first set the variables that it reads."""

    def __init__(self, folder: str, activations: bool) -> None:
        self._folder, self._activations, self._finding = Path(folder), activations, False

    def find_spec(self, name: str, path: Any, target: object = None) -> ModuleSpec | None:
        if name != "torch" or self._finding:
            return None
        self._finding = True
        spec, self._finding = importlib.util.find_spec(name), False
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_record(module: ModuleType) -> None:
                execute(module)
                self._record()

            spec.loader.exec_module = execute_and_record  # type: ignore[method-assign]
        return spec

    def _record(self) -> None:
        from xbench.capture.log import Log
        from xbench.capture.recorder import Recorder

        log = Log(self._folder, self._activations)
        never_closed = ExitStack()
        never_closed.enter_context(Recorder(log))

        def in_new_thread(*_: object) -> None:
            sys.setprofile(None)
            never_closed.enter_context(Recorder(log))

        # Each thread has its own modes.
        threading.setprofile(in_new_thread)
