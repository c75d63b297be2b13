"""The command's own process, which never imports torch: it plans, supervises and saves a run."""
