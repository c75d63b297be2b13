"""Small cases of the ops from a reference, as the arguments that follow a backend's name."""

SIZES = {
    "matmul": {"m": 5, "n": 24, "k": 40},
    "attention": {"batch": 2, "heads": 4, "kv_heads": 2, "seq": 9, "head_dim": 64},
    "rope": {"tokens": 3, "heads": 3, "head_dim": 64},
    "silu_and_mul": {"tokens": 3, "hidden": 40},
    "cross_entropy": {"tokens": 9, "vocab": 104},
}
FP8 = {"quant_dtype": "fp8"}
WIDE_WEIGHT = {"weight_dtype": "float32"}


def small(op, dtype="float16", width=128, **params):
    """The op, shape and dtype, and the parameters."""
    sizes = SIZES.get(op.removesuffix("_backward"))
    if sizes is None:
        eps = {"eps": 1e-3} if "norm" in op else {}
        return (op, (2, 4, width), dtype), eps | params
    return (op, (), dtype), sizes | params
