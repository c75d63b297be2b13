"""A small library, written with no thought of xbench. docs/own-kernels.md runs each part."""
