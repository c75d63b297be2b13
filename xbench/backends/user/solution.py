"""A Solution of flashinfer-bench or SOL-ExecBench: its sources, and the function to call."""

from __future__ import annotations

import functools
import importlib
import inspect
import os
import sys
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from xbench.backends.base import Context, Job, interpreting
from xbench.backends.user.function import UserFunction
from xbench.errors import Failed, Unavailable, Unsupported, UsageError
from xbench.measure.session import Kernel, Launch
from xbench.ops.interface import Function, Tensors
from xbench.protocol.problem_formats import Solution
from xbench.text_files import read_json, read_text
from xbench.toolchain import cache
from xbench.user_code import describe

if TYPE_CHECKING:
    from xbench.measure.devices.base import LiveDevice

_COMPILED = (".c", ".cc", ".cpp", ".cxx", ".cu")
_ON_A_GPU = {"triton", "tilelang", "cute_dsl", "cutile", "cudnn_frontend"}


class SolutionFile(UserFunction):
    path: Path
    tunable: bool = False

    def device(self, context: Context) -> LiveDevice:
        device = super().device(context)
        device.select()
        self._loaded(context)
        return device

    def takes(self, parameter: str) -> bool:
        return True

    def _argument_names(self) -> list[str]:
        """It is a forward, and gets its arguments in order."""
        return []

    def _loaded(self, context: Context) -> tuple[Solution, Function]:
        return context.kept(self.path, lambda: _load(self.path, context))

    def _kernel(self, job: Job) -> Kernel:
        """It gets the inputs in the Definition's order, and by default the outputs after them."""
        (solution, function), signature = self._loaded(job.context), job.op_case.signature
        if (names := signature.arguments) is None:
            raise Unsupported(f"It solves the Definition {solution.definition}: name that file.")
        if takes_outputs := solution.spec.destination_passing_style is not False:
            # The first published solutions are older than that field, and return their outputs.
            with suppress(TypeError, ValueError):
                own = inspect.signature(function).parameters.values()
                variadic = any(each.kind is each.VAR_POSITIONAL for each in own)
                takes_outputs = variadic or sum(p.kind < p.KEYWORD_ONLY for p in own) > len(names)
        buffers = tuple(signature.outputs) if takes_outputs else ()

        def bind(operands: Tensors) -> Launch:
            values = {**signature.scalars, **operands}
            return functools.partial(function, *(values[name] for name in (*names, *buffers)))

        return Kernel(bind, buffers, is_solution=True)


def _load(path: Path, context: Context) -> tuple[Solution, Function]:
    from xbench.backends.user import builds

    solution = read_json(path, Solution)
    texts = {
        each.path: each.content or read_text(path.parent / each.path) for each in solution.sources
    }
    spec, (file, name) = solution.spec, solution.entry
    if _ON_A_GPU & {spec.language, *spec.languages} and not interpreting():
        builds.require_gpu("It")

    root = cache.written("solution", texts)
    try:
        if file.endswith(".py"):
            builds.manage_extensions(context)
            module: Any = _import(root, file)
            builds.announce_triton(context)
        else:
            module = _compile(solution, root, texts, context)
    except (Unavailable, Failed):
        raise
    except (Exception, SystemExit) as error:
        raise Failed(f"{path.name} cannot be loaded: {describe(error)}") from None
    if not callable(function := getattr(module, name, None)):
        raise UsageError(f"its entry_point names {name}, which {file} does not define.")
    return solution, function


def _import(root: Path, file: str) -> ModuleType:
    """Its files may import each other as a package's do, or by their paths from the root."""
    name = root.name.replace("-", "_")
    package = sys.modules[name] = ModuleType(name)
    package.__path__ = [str(root)]
    sys.path.insert(0, str(root))
    return importlib.import_module(".".join([name, *file.removesuffix(".py").split("/")]))


def _compile(solution: Solution, root: Path, texts: dict[str, str], context: Context) -> object:
    from torch.utils import cpp_extension

    from xbench.backends.user import builds

    sources, spec = [str(root / each) for each in texts if each.endswith(_COMPILED)], solution.spec
    on_gpu = any(each.endswith(".cu") for each in sources)
    is_pybind = any("PYBIND11_MODULE" in text for text in texts.values())
    if (spec.binding or ("torch" if is_pybind else "tvm-ffi")) == "tvm-ffi":
        return _compile_for_tvm(sources, root, on_gpu, context)
    options, includes = spec.compile_options, [str(root)]
    libraries = options.ld_flags if options else []
    if on_gpu:
        libraries = [*libraries, "-lcublas"]
        cutlass = os.environ.get("CUTLASS_DIR", "/usr/local/cutlass")
        includes += [f"{cutlass}/include", f"{cutlass}/tools/util/include"]
    return builds.load_extension(
        context,
        cpp_extension.load,
        # SOL-ExecBench's, which some of its solutions write in PYBIND11_MODULE.
        "benchmark_kernel",
        sources,
        extra_cflags=options.cflags if options else [],
        extra_cuda_cflags=options.cuda_cflags if options else [],
        extra_ldflags=[each for each in libraries if on_gpu or each != "-lcuda"],
        extra_include_paths=includes,
    )


def _compile_for_tvm(sources: list[str], root: Path, on_gpu: bool, context: Context) -> object:
    from xbench.backends.user import builds

    if on_gpu:
        builds.require_gpu("It")
    try:
        import tvm_ffi.cpp
    except ModuleNotFoundError:
        raise Unavailable("Its binding is TVM-FFI: install apache-tvm-ffi.") from None

    def make(folder: str) -> object:
        library = tvm_ffi.cpp.build(
            "solution",
            cpp_files=[each for each in sources if not each.endswith(".cu")],
            cuda_files=[each for each in sources if each.endswith(".cu")],
            extra_include_paths=[str(root)],
            extra_ldflags=["-lcuda", "-lcublas"] * on_gpu,
            build_directory=folder,
        )
        return tvm_ffi.load_module(library)

    return builds.build("solution", (sources, tvm_ffi.__version__), context, make)
