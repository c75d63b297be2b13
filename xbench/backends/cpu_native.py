"""`cpu_native`: our CPU demo."""

from xbench.backends.native import NativeDemo

BACKEND = NativeDemo(
    name="cpu_native", target="cpu", description="our CPU demo", verified="hardware"
)
