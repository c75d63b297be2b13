"""FlagGems' own kernels in Triton's interpreter.

Its launcher and its tuners need a GPU, so each kernel is called directly, with its least tuning.
"""

import ast
import contextlib
import functools
import importlib
import sys
import types

import torch

from tests.support import jobs
from tests.support.stand_ins import gated, held_in, unpacked


def _module(name, **attributes):
    sys.modules[name] = module = types.ModuleType(name)
    vars(module).update(attributes)
    return module


class _Elementwise(ast.NodeTransformer):
    """The compiler takes `and` and `not` of tensors elementwise. The interpreter does not."""

    def visit_BoolOp(self, node):
        self.generic_visit(node)
        if not isinstance(node.op, ast.And):
            return node
        return functools.reduce(lambda a, b: ast.BinOp(a, ast.BitAnd(), b), node.values)

    def visit_UnaryOp(self, node):
        self.generic_visit(node)
        if not isinstance(node.op, ast.Not) or not isinstance(node.operand, ast.Compare):
            return node
        return ast.Compare(node.operand, [ast.Eq()], [ast.Constant(False)])


def silu_and_mul(A, B):
    """A stand-in: the real kernel's text is generated, from a function that must be compiled."""
    return gated(torch.cat([A, B], -1))


@functools.cache
def _import_without_a_gpu():
    import triton
    from triton.runtime.interpreter import ASTTransformer

    # A pass of its own, as Triton 3.6's does not look inside assignments.
    ASTTransformer.visit_Module = lambda own, tree: own.generic_visit(_Elementwise().visit(tree))

    root, autotune = unpacked("flag-gems-5.0.2") / "flag_gems", triton.autotune

    def least_tuning(configs, key, **_):
        return autotune([min(configs, key=lambda each: sum(each.kwargs.values()))], key)

    triton.autotune = least_tuning
    torch.cuda.device = lambda device: contextlib.nullcontext()
    properties = types.SimpleNamespace(multi_processor_count=132, major=9, minor=0)
    torch.cuda.get_device_properties = lambda device=None: properties
    torch.cuda.get_device_capability = lambda device=None: (9, 0)
    torch.cuda.current_device = lambda: 0
    _module("flag_gems.utils.libentry", libentry=lambda: lambda it: it, libtuner=least_tuning)
    # Importing every operator takes long, so only those that are called are imported.
    homes = {}
    for package in ("ops", "fused"):
        _module(f"flag_gems.{package}", __path__=[str(root / package)])
        for node in ast.parse((root / package / "__init__.py").read_text()).body:
            if isinstance(node, ast.ImportFrom):
                homes |= {alias.name: node.module for alias in node.names}

    def exported(name):
        if name not in homes:
            raise AttributeError(name)
        return getattr(importlib.import_module(homes[name]), name)

    stand_in = held_in(root / "fused/silu_and_mul.py", silu_and_mul)
    _module("flag_gems", __path__=[str(root)], __getattr__=exported, **stand_in)


def check(op, **options):
    _import_without_a_gpu()
    return jobs.check_small("flaggems", op, **options)
