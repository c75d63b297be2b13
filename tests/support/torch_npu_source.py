"""Reading the unpacked torch_npu wheel, which cannot be imported without CANN."""

import ast
import functools
import inspect
import math
import re

import torch

from tests.support.cann import TORCH_NPU
from tests.support.needs import needs


@functools.cache
def text_of(path):
    needs(TORCH_NPU.is_dir(), "the unpacked torch-npu wheel")
    return (TORCH_NPU / path).read_text(encoding="utf-8")


@functools.cache
def _definitions(path):
    return ast.parse(text_of(path)).body


def schema(name):
    listing = text_of("csrc/aten/npu_native_functions_by_codegen.yaml")
    return re.search(rf"func: ({name}\(.*)", listing)[1]


def _load(node, **names):
    node.decorator_list = []
    exec(compile(ast.Module([node], []), "torch_npu", "exec"), names)
    return names[node.name]


@functools.cache
def shape_function(name):
    """Huawei's own rule for the shapes and dtypes of an operator's outputs."""
    path = "op_plugin/meta/_meta_registrations.py"
    for node in _definitions(path):
        if f"impl(m, '{name}')" in map(ast.unparse, getattr(node, "decorator_list", [])):
            return _load(node, math=math, torch=torch, TORCH_DTYPE_ENUM_VALUE_TO_SCALAR_TYPE_MAP={})
    raise LookupError(name)


def signature(path, name):
    """Of a function, or of a method as `Class.method`, less its annotations."""
    body = _definitions(path)
    for part in name.split("."):
        node = next(it for it in body if getattr(it, "name", None) == part)
        body = node.body
    bare = ast.parse(f"def function({ast.unparse(node.args)}): pass").body[0]
    for argument in ast.walk(bare):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    return inspect.signature(_load(bare))
