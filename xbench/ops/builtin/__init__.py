"""One file an op. The registry finds every module with an `OP`."""
