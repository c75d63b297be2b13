"""Third-party kernels, one file for each library."""
