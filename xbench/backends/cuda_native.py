"""`cuda_native`: our CUDA demo."""

from xbench.backends.native import NativeDemo

BACKEND = NativeDemo(
    name="cuda_native", target="cuda", description="our CUDA demo", verified="hardware"
)
