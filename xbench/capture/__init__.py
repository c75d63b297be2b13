"""`xbench capture`. All but `suite_text` run in the user's program, and need only PyTorch."""
