"""Our kernels in pyasc. Importing one needs pyasc, and launching one needs CANN."""
