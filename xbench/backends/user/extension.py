"""A function in a source file that includes `torch/extension.h`."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import json
import re
from pathlib import Path
from typing import Any, cast

from xbench import snapshot
from xbench.backends.base import Job
from xbench.backends.user.function import UserFunction
from xbench.errors import UsageError
from xbench.measure.session import Kernel
from xbench.ops.interface import Function


class ExtensionFunction(UserFunction):
    path: Path
    attribute: str

    @property
    def _text(self) -> str:
        text = snapshot.read(str(self.path)).decode(errors="replace")
        return re.sub(r"//.*|/\*[\s\S]*?\*/", "", text)

    @property
    def _names(self) -> list[str]:
        """Its parameters', from its definition, as a binding seldom has them."""
        found = re.search(rf"\b{re.escape(self.attribute)}\s*\(([^()]*)\)\s*\{{", self._text)
        parts = re.sub(r"<[^()]*?>|=[^,]*", " ", found[1]).split(",") if found else []
        return [re.findall(r"\w+", part)[-1] for part in parts if re.search(r"\w", part)]

    def takes(self, parameter: str) -> bool:
        return parameter in (self.parsed_call.names if self.parsed_call else self._names)

    def _kernel(self, job: Job) -> Kernel:
        from xbench.backends.user.adapting import adapted

        key = self.path, self.attribute, repr(job.variant)
        function = job.context.kept(key, lambda: self._build(job))
        return adapted(function, self.parsed_call, dataclasses.replace(job, variant={}), self.typed)

    def _build(self, job: Job) -> Function:
        import torch
        from torch.utils import cpp_extension

        from xbench.backends.user.builds import load_extension
        from xbench.toolchain import cache

        flags = [
            "-O3",
            *(f"-D{k}={int(v) if isinstance(v, bool) else v}" for k, v in job.variant.items()),
        ]
        library = re.search(r"\bTORCH_LIBRARY(?:_FRAGMENT)?\s*\(\s*(\w+)", self._text)
        source = snapshot.source_path(self.path)
        if library is None and "PYBIND11_MODULE" not in self._text:
            name = f"binding{source.suffix}"
            source = cache.written("binding", {name: self._binding(source)}) / name
        module: Any = load_extension(
            job.context,
            cpp_extension.load,
            re.sub(r"\W", "_", f"xbench_{self.path.stem}"),
            [str(source)],
            extra_cflags=flags,
            extra_cuda_cflags=flags,
            is_python_module=library is None,
        )
        holder = module if library is None else getattr(torch.ops, library[1])
        if not callable(function := getattr(holder, self.attribute, None)):
            raise UsageError(f"{self.path.name} binds no function {self.attribute}.")
        return function if library or not self._names else _with_names(function, self._names)

    def _binding(self, source: Path) -> str:
        """Its digest is in the text, so that no clock decides whether it is built again."""
        from xbench.toolchain.cache import file_digest

        name = self.attribute
        return (
            f"// {file_digest(source)}\n#include {json.dumps(str(source), ensure_ascii=False)}\n"
            "#include <torch/extension.h>\n"
            f'PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {{ m.def("{name}", &{name}); }}\n'
        )


def _with_names(function: Function, names: list[str]) -> Function:
    """A partial can hold a signature, and adds no Python frame to a timed call."""
    named: Any = functools.partial(function)
    parameters = [inspect.Parameter(each, inspect.Parameter.POSITIONAL_ONLY) for each in names]
    named.__signature__ = inspect.Signature(parameters)
    return cast(Function, named)
