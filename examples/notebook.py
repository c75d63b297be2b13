"""A callable as a backend, as in a notebook: python examples/notebook.py"""

import xbench


def my_softmax(x):
    powers = (x.float() - x.amax(-1, keepdim=True)).exp()
    return (powers / powers.sum(-1, keepdim=True)).to(x.dtype)


print(xbench.compare("softmax", ["torch", my_softmax], shape=(64, 1024), max_time=0.2))
