"""`xbench check`: hard cases and values, and a small case for each failure."""
