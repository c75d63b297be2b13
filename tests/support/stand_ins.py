"""Stand-ins for libraries that need a GPU, held to the signatures in the real packages' source."""

import ast
import functools
import inspect
import sys
import types
from pathlib import Path

import torch

from tests.support.needs import needs

_PEERS = Path(__file__).parents[2] / ".tools" / "peers"


def unpacked(release):
    needs((_PEERS / release).is_dir(), release)
    return _PEERS / release


@functools.cache
def _tree(path):
    return ast.parse(path.read_text(encoding="utf-8"))


def definitions(path, *within):
    """By name, what a file or a class in it defines."""
    body = definitions(path, *within[:-1])[within[-1]].body if within else _tree(path).body
    return {
        node.target.id if isinstance(node, ast.AnnAssign) else node.name: node
        for node in body
        if isinstance(node, ast.FunctionDef | ast.ClassDef | ast.AnnAssign)
    }


def signature(path, *names):
    arguments = ast.parse(
        f"def f({ast.unparse(definitions(path, *names[:-1])[names[-1]].args)}): 0"
    )
    for node in ast.walk(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None
    scope = {}
    exec(compile(arguments, str(path), "exec"), scope)
    return inspect.signature(scope["f"])


def held_to(real, behaviour):
    """Takes only what the real function takes, and gives `behaviour` each by its real name."""

    def stand_in(*args, **kwargs):
        bound = real.bind(*args, **kwargs)
        bound.apply_defaults()
        return behaviour(**bound.arguments)

    return stand_in


def install(monkeypatch, name, **attributes):
    module = types.ModuleType(name)
    vars(module).update(attributes)
    monkeypatch.setitem(sys.modules, name, module)
    return module


def normalise(x, weight, eps, bias=None, residual=None):
    """In float32: the result, the residual sum and rstd. These libraries all want two axes."""
    assert x.dim() == 2
    h = x.float() if residual is None else x.float() + residual.float()
    centred = h if bias is None else h - h.mean(-1, keepdim=True)
    rstd = torch.rsqrt(centred.square().mean(-1, keepdim=True) + eps)
    y = centred * rstd * weight.float()
    return (y if bias is None else y + bias.float()), h, rstd.squeeze(-1)
