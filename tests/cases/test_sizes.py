import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from xbench.cases.sweep import parse_shapes, parse_sizes
from xbench.errors import UsageError

seeded = settings(derandomize=True, max_examples=150, deadline=None)


@pytest.mark.parametrize(
    ("text", "sizes"),
    [
        ("8..32+8", [8, 16, 24, 32]),
        ("1..20*3", [1, 3, 9]),
        ("2..4, 3,128", [2, 3, 4, 128]),
        ("0", [0]),
    ],
)
def test_sizes(text, sizes):
    assert parse_sizes(text) == sizes


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("8..4", "backwards"),
        ("0..8*2", "never grows"),
        ("1..8*1", "never grows"),
        ("1..8+0", "never grows"),
        ("4,096", "thousands separator"),
        ("1.5", "not a size"),
        ("4,", "not a size"),
        ("1..999999999999999", "the limit is"),
    ],
)
def test_bad_sizes(text, cause):
    with pytest.raises(UsageError, match=cause):
        parse_sizes(text)


@seeded
@given(
    st.lists(
        st.lists(st.integers(0, 10**9), min_size=1, max_size=5).map(tuple), min_size=1, unique=True
    )
)
def test_shapes_round_trip(shapes):
    assert parse_shapes(",".join("x".join(map(str, shape)) for shape in shapes)) == shapes


@seeded
@given(st.text("0123456789.+*x, -×e", max_size=24))
def test_any_text_gives_sizes_or_a_refusal(text):
    with contextlib.suppress(UsageError):
        assert all(size >= 0 for shape in parse_shapes(text) for size in shape)
