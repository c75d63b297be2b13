"""An op from any PyTorch reference: docs/operations.md, and for its bound docs/checking.md."""
