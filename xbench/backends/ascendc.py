"""`ascendc`: our Ascend C demo."""

from xbench.backends.native import NativeDemo

BACKEND = NativeDemo(
    name="ascendc",
    target="ascendc",
    description="our Ascend C demo",
    ops=("rmsnorm", "layernorm", "softmax"),
    vendors=("ascend",),
    verified="emulated",
)
