"""cuDNN's real frontend makes and validates each graph. PyTorch then computes the graph's nodes."""

import functools
import inspect
import types

import torch

from tests.support import jobs, stand_ins

TYPES = {
    "HALF": torch.float16,
    "BFLOAT16": torch.bfloat16,
    "FLOAT": torch.float32,
    "FP8_E4M3": torch.float8_e4m3fn,
}
STREAM = 7


def _norm(input, scale, epsilon, bias=None, **_):
    columns = (None if each is None else each.flatten() for each in (scale, bias))
    y, _, rstd = stand_ins.normalise(input.flatten(1), next(columns), epsilon.item(), next(columns))
    return {"Y": y, "inv_var": rstd}


def _norm_backward(grad, input, scale, inv_variance, mean=None, **_):
    statistics = (each.flatten() for each in (inv_variance, mean) if each is not None)
    found = stand_ins.norm_gradients(
        input.flatten(1), scale.flatten(), grad.flatten(1), *statistics
    )
    return dict(zip(("DX", "DScale", "DBias"), found, strict=True))


def _attention(q, k, v, use_causal_mask, attn_scale, generate_stats):
    return {"O": stand_ins.attend(q, k, v, use_causal_mask, attn_scale, tokens_first=False)}


NODES = {
    "POINTWISE": lambda mode, IN_0, IN_1: {"OUT_0": getattr(torch, mode)(IN_0, IN_1)},
    "MATMUL": lambda A, B, **_: {"C": A @ B},
    "SDPA": _attention,
    **dict.fromkeys(("RMSNORM", "LAYERNORM"), _norm),
    **dict.fromkeys(("RMSNORM_BWD", "LAYERNORM_BWD"), _norm_backward),
}


def _execute(graph, buffers, workspace, handle):
    assert handle.stream == STREAM
    assert set(buffers) == {each for each in graph.tensors.values() if not each.is_virtual}
    for tensor, buffer in buffers.items():
        assert buffer.dtype == TYPES[tensor.get_data_type().name]
        assert list(buffer.shape) == list(tensor.dim)
    values = {tensor: buffer.float() for tensor, buffer in buffers.items()}
    for node in graph.nodes:
        inputs = {port: values[each] for port, each in node.inputs.items() if each is not None}
        results = NODES[node.node_type.name](**inputs, **node.params)
        for port, tensor in node.outputs.items():
            if tensor is not None:
                value, dtype = results[port].reshape(tensor.dim), TYPES[tensor.data_type.name]
                if dtype == torch.float8_e4m3fn:
                    value = value.clamp(-448, 448)
                values[tensor] = value.to(dtype).float()
                if tensor in buffers:
                    buffers[tensor].copy_(value)


@functools.cache
def _frontend():
    """Less the steps that need libcudnn or a GPU."""
    import cudnn
    from cudnn.norm import graph_analyzer

    def build(graph, heuristics):
        graph.validate()
        if any(tensor.name == "x" and tensor.dim[1] == 1 for tensor in graph.tensors.values()):
            raise cudnn.cudnnGraphNotSupportedError("no plan\nfor one column")

    def execute(graph, *arguments, **keywords):
        real_execute.bind(graph, *arguments, **keywords)
        _execute(graph, *arguments, **keywords)

    real_execute = inspect.signature(cudnn.pygraph.execute)
    graph_analyzer._device_cc = lambda: (9, 0)
    cudnn.create_handle = lambda: cudnn.Handle(None, 0, 0)
    cudnn.pygraph._backend_lowerable = lambda graph: False
    cudnn.pygraph.build, cudnn.pygraph.execute = build, execute
    cudnn.pygraph.get_workspace_size = lambda graph: 0
    torch.cuda.current_stream = lambda device: types.SimpleNamespace(cuda_stream=STREAM)


def check(op, **options):
    _frontend()
    return jobs.check_small("cudnn", op, **options)
