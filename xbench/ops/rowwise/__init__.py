"""Ops that work on each row by itself: the public `xbench.Op`, its inputs and its diagnosis."""
