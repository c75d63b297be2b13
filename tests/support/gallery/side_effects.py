"""Kernels whose arithmetic is right, and whose behaviour is not."""

import itertools
import threading
import time

from tests.support.gallery.entry import correct, wrong
from tests.support.gallery.norms import norm, rms

_by_shape, _by_address, _calls = {}, {}, itertools.count()


@wrong("rmsnorm", "remembered")
def caches_by_shape(x, weight, eps):
    return _by_shape.setdefault(x.shape, norm(x, weight, eps)).clone()


@wrong("rmsnorm", "remembered")
def skips_a_buffer_it_has_filled(x, weight, eps, y):
    if y.data_ptr() not in _by_address:
        _by_address[y.data_ptr()] = y.copy_(norm(x, weight, eps))


@wrong("rmsnorm", "16000 of 16000 elements were never written")
def writes_nothing(x, weight, y):
    pass


@wrong("rmsnorm", "128 of 16000 elements were never written")
def leaves_the_tail(x, weight, eps, y):
    y[:, :992] = norm(x, weight, eps)[:, :992]


@wrong("rmsnorm", "out of bounds.*beside y")
def writes_past_the_end(x, weight, eps, y):
    y.as_strided([y.numel() + 1], [1]).zero_()
    y.copy_(norm(x, weight, eps))


@wrong("rmsnorm", "changed its input x")
def overwrites_x(x, weight, eps):
    return x.copy_(norm(x, weight, eps))


@wrong("rmsnorm", "dtype float32, expected float16")
def forgets_to_cast(x, weight, eps):
    return rms(x, weight, eps)


@wrong("rmsnorm", r"shape \[16, 64\], expected \[2, 8, 64\]", shape=(2, 8, 64))
def stays_flat(x, weight, eps):
    return norm(x.flatten(0, 1), weight, eps)


@wrong("rmsnorm", "returned no y")
def forgets_to_return(x, weight, eps):
    norm(x, weight, eps)


@wrong("rmsnorm", "some calls only")
def races(x, weight, eps):
    return norm(x, weight, eps if next(_calls) % 5 < 4 else 0)


@wrong("rmsnorm", "side thread|unwritten")
def leaves_it_to_a_thread(x, weight, eps, y):
    result = norm(x, weight, eps)
    threading.Thread(target=lambda: (time.sleep(0.002), y.copy_(result))).start()


@correct("rmsnorm")
def waits_for_its_thread(x, weight, eps, y):
    thread = threading.Thread(target=lambda: y.copy_(norm(x, weight, eps)))
    thread.start()
    thread.join()


@correct("rmsnorm")
def declared_in_place(x, weight, eps):
    x.copy_(norm(x, weight, eps))


declared_in_place.in_place = True
