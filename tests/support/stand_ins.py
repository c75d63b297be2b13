"""Stand-ins for libraries that need a GPU, held to the signatures in the real packages' source."""

import ast
import functools
import inspect
import sys
import types
from pathlib import Path
from unittest import mock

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
    # A default may name one of the library's constants.
    scope = {node.id: mock.Mock() for node in ast.walk(arguments) if isinstance(node, ast.Name)}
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


def held_in(path, *behaviours):
    """By name, a stand-in for each of these functions that the real file defines."""
    present = (each for each in behaviours if each.__name__ in definitions(path))
    return {each.__name__: held_to(signature(path, each.__name__), each) for each in present}


def norm_gradients(h, weight, grad_y, rstd, mean=None):
    """In float32: of h, of the weight and of the bias."""
    assert h.dim() == 2 and rstd.shape == h.shape[:1]
    normal = (h.float() - (0 if mean is None else mean[:, None])) * rstd[:, None]
    scaled = grad_y.float() * weight
    grad_h = scaled - normal * (scaled * normal).mean(-1, keepdim=True)
    if mean is not None:
        grad_h = grad_h - scaled.mean(-1, keepdim=True)
    return grad_h * rstd[:, None], (grad_y * normal).sum(0), grad_y.float().sum(0)


def quantise(out, v, scale):
    """`scale` broadcasts to `v`."""
    largest = 127 if out.dtype == torch.int8 else 448
    codes = (v / scale).clamp(-largest, largest)
    out.copy_((codes.round() if out.dtype == torch.int8 else codes).view(out.shape))


def rotated(x, cos, sin, interleaved):
    """`cos` and `sin` have half a head, and broadcast to it."""
    x, cos, sin = x.float(), cos.float(), sin.float()
    pairs = x.unflatten(-1, (-1, 2)).mT if interleaved else x.unflatten(-1, (2, -1))
    first, second = pairs.unbind(-2)
    turned = [first * cos - second * sin, second * cos + first * sin]
    return torch.stack(turned, -1 if interleaved else -2).flatten(-2)


def gated(x):
    gate, up = x.float().chunk(2, -1)
    return (torch.nn.functional.silu(gate) * up).to(x.dtype)


def attend(q, k, v, causal, scale=None, *, tokens_first=True):
    """In float32, on [..., tokens, heads, head_dim] unless the heads come first."""
    swap = (-2, -3) if tokens_first else (0, 0)
    wide = (each.float().transpose(*swap) for each in (q, k, v))
    options = {"is_causal": causal, "scale": scale, "enable_gqa": True}
    y = torch.nn.functional.scaled_dot_product_attention(*wide, **options)
    return y.transpose(*swap).to(q.dtype).contiguous()
