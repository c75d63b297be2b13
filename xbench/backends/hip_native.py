"""`hip_native`: our HIP demo."""

from xbench.backends.native import NativeDemo

BACKEND = NativeDemo(
    name="hip_native", target="hip", description="our HIP demo", verified="emulated"
)
