"""Other people's kernels, one file a library."""
