"""Hypothesis settings with a fixed seed, and strategies that corrupt data."""

import copy

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

DTYPES = st.sampled_from(["?", "i1", "u1", "<i2", ">u2", "<i4", ">i4", "<i8", "<u8", "<f2", "<f4", ">f4", "<f8"])
EDGE_CASE_VALUES = st.sampled_from(
    [
        None,
        True,
        -1,
        0,
        1,
        2,
        7,
        2**31,
        2**63 - 1,
        -(2**63),
        0.5,
        1e308,
        "",
        "|O8",
        "<f3",
        "椅子",
        [],
        [-1],
        [2**62, 4],
        {},
    ]
)
# Not `st.text()`, which first spends seconds on a table of all Unicode.
TEXT = st.lists(st.integers(0, 0x24F) | st.integers(0, 0xD7FF) | st.integers(0xE000, 0x2FFFF), max_size=8).map(
    lambda code_points: "".join(map(chr, code_points))
)


def make_deterministic_settings(example_count):
    """The same examples on every run, however slow the machine."""
    return settings(
        max_examples=example_count,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


def assert_one_sentence(error):
    message = str(error)
    assert message.endswith(".") and "\n" not in message and ". " not in message


@st.composite
def corrupt_bytes(draw, original):
    """A byte range is replaced, and the end may be truncated."""
    start = draw(st.integers(0, len(original) - 1))
    replacement = draw(st.binary(max_size=4) | st.sampled_from([b"\xff" * 4, b"-", b"9" * 20, b"nan", b"1e999", b"\n"]))
    end = start + draw(st.sampled_from([len(replacement), 0, 1, len(original)]))
    return original[:start] + replacement + original[end:]


@st.composite
def corrupt_tree(draw, original):
    """One value somewhere in the dicts and lists is replaced or removed."""
    tree = copy.deepcopy(original)
    locations = list(_iterate_locations(tree))
    owner, key = locations[draw(st.integers(0, len(locations) - 1))]
    if draw(st.integers(0, 5)) == 5:
        del owner[key]
    else:
        owner[key] = draw(EDGE_CASE_VALUES)
    return tree


def _iterate_locations(tree):
    for key in tree if isinstance(tree, dict) else range(len(tree)) if isinstance(tree, list) else ():
        yield tree, key
        yield from _iterate_locations(tree[key])
