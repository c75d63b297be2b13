"""Whether Triton interprets kernels, which must then never be timed."""

import os


def interpreting() -> bool:
    """As Triton reads it, without importing Triton."""
    return os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "true", "on", "yes", "y")
