"""An op from any PyTorch reference: docs/any-op.md, and for its bound docs/checking.md."""
