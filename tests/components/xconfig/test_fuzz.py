"""Valid text is read right, and any other gives a network or an InputError, and never much work."""

import contextlib
import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from components.formats.files import network_from_text
from components.layers.base.options import Options, format_matrix, parse_matrix
from components.network.descriptor import Descriptor, node, parse_descriptor
from storage.errors import InputError

DATA = Path(__file__).parent / "data"
START = "input name=input dim=4\n"
JUNK = [*"()[],@=\"'#$;-. \n\0é", "", "0", "-1", "1e39", "nan", "9" * 30, "[-1]", "input", "Append(", "true"]


def apply(function, parts, *numbers):
    return st.builds(
        Descriptor,
        st.just(function),
        parts.map(tuple),
        st.tuples(*numbers),
        st.just("t" * (function[:3] == "Rep")),
    )


def compound(inner):
    one, several = st.tuples(inner), st.lists(inner, min_size=1, max_size=3)
    return st.one_of(
        *(apply(function, several) for function in ("Append", "Sum", "Switch")),
        apply("Failover", st.tuples(inner, inner)),
        apply("IfDefined", one),
        *(apply(function, one, st.integers(-9, 9)) for function in ("Offset", "ReplaceIndex")),
        apply("Round", one, st.integers(1, 9)),
        apply("Scale", one, st.floats(-1e30, 1e30)),
    )


NAMES = st.sampled_from(["a", "b.c-d", "Append", "_1"]).map(node)
DESCRIPTORS = st.recursive(NAMES | apply("Const", st.just(()), st.floats(-9, 9), st.integers(1, 9)), compound)
EDITS = st.lists(st.tuples(st.integers(0, 10**6), st.sampled_from(JUNK)), min_size=1, max_size=3)


def edited(text, edits):
    pieces = re.findall(r"[\w.-]+|[^\w.-]", text)
    for place, junk in edits:
        pieces[place % len(pieces)] = junk
    return "".join(pieces)


def test_a_descriptor_is_read_as_its_tree():
    """Printing and parsing could agree with each other and both be wrong."""
    offset = Descriptor("Offset", (node("a"),), (-2,))
    replaced = Descriptor("ReplaceIndex", (node("b"),), (0,), "t")
    parts = (
        Descriptor("IfDefined", (offset,)),
        Descriptor("Scale", (replaced,), (0.5,)),
        Descriptor("Const", (), (1.5, 3)),
    )
    text = "Append(IfDefined(Offset(a,-2)), Scale(0.5, ReplaceIndex(b, t, 0)),Const(1.5, 3))"
    assert parse_descriptor(text) == Descriptor("Append", parts)


@given(DESCRIPTORS)
def test_a_descriptor_survives_printing(descriptor):
    assert parse_descriptor(str(descriptor)) == descriptor


@given(DESCRIPTORS, EDITS)
def test_a_damaged_descriptor_is_refused_or_survives_printing(descriptor, edits):
    assert parse_descriptor(str(descriptor)) == descriptor
    try:
        parsed = parse_descriptor(edited(str(descriptor), edits))
    except InputError as error:
        assert str(error).startswith("bad descriptor")
    else:
        assert parse_descriptor(str(parsed)) == parsed


@given(st.dictionaries(st.sampled_from(["a", "b-c", "d.e"]), st.text("ab =,()'", max_size=9).map(str.strip)))
def test_quoted_values_come_back(values):
    assert Options("kind " + " ".join(f'{key}="{value}"' for key, value in values.items())).values == values


@given(st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), min_size=6, max_size=6))
def test_an_inline_matrix_comes_back_exactly(values):
    matrix = np.array(values, np.float32).reshape(2, 3)
    np.testing.assert_array_equal(parse_matrix(format_matrix(matrix)), matrix)


@cache
def outline_of_undamaged(name):
    with contextlib.chdir(DATA):
        network = network_from_text(Path(name).read_text())
    dims = {name: network.dims[name] for name in network.inputs + network.outputs}
    return dims, network.context()


# As every_layer.xconfig declares them.
EVERY_LAYER_DIMS = {
    "ivector": 3,
    "input": 6,
    "output": 5,
    "output-xent": 5,
    "output-raw": 4,
    "output-0": 5,
    "output-1": 10,
}
EVERY_LAYER_CONTEXT = (10, 5)  # nnet3-info gives (9, 5), as it counts less for the Failover


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["every_layer.xconfig", "every_layer.config"])
@settings(max_examples=150)
@given(edits=EDITS)
def test_damaged_text_gives_a_network_or_a_short_message(name, edits):
    assert outline_of_undamaged(name) == (EVERY_LAYER_DIMS, EVERY_LAYER_CONTEXT)
    with contextlib.chdir(DATA):
        try:
            context = network_from_text(edited(Path(name).read_text(), edits)).context()
        except InputError as error:
            assert len(str(error)) < 1000
        else:
            assert 0 <= min(context) <= max(context) < 100


@given(
    st.lists(st.tuples(st.sets(st.integers(-5, 5), min_size=1), st.integers(1, 9)), min_size=1, max_size=4)
)
def test_a_random_tdnn_has_the_shape_that_its_text_gives(layers):
    text = START
    for index, (offsets, dim) in enumerate(layers):
        text += f"relu-layer name=n{index} dim={dim} input=Append({','.join(map(str, offsets))})\n"
    network = network_from_text(f"{text}output name=output")
    input_dim = 4
    for index, (offsets, dim) in enumerate(layers):
        assert network.components[f"n{index}.affine"].linear.shape == (dim, input_dim * len(offsets))
        input_dim = dim
    earliest = sum(min(offsets) for offsets, _ in layers)
    latest = sum(max(offsets) for offsets, _ in layers)
    assert network.context() == (max(0, -earliest), max(0, latest))


def repeated(count, line):
    return "".join(f"{line} name=n{index}\n" for index in range(count))


ABSURD = {
    "nested more than": "no-op-component name=a input=" + "Append(" * 100_000,
    "bad descriptor": "no-op-component name=a input=input" + "@1" * 100_000,
    "more than 2048 parts": f"no-op-component name=a input=Sum({'0,' * 100_000}0)",
    "more than 50000 parts": repeated(100, f"no-op-component input=Sum({'0,' * 1000}0)"),
    "2097152 dimensions": repeated(100, "no-op-component input=Append(0,0)"),
    "line 4: .* parameters": repeated(10, "relu-layer dim=30000"),
    "more than 10000 nodes": repeated(10_001, "no-op-component"),
    "a name is": f"relu-layer name={'a' * 257}",
    "IDCT": "idct-layer name=a dim=1000000",
    "context exceeds": "tdnnf-layer name=a dim=4 bottleneck-dim=2 time-stride=2000000000",
    "reads over": repeated(12, f"no-op-component input=Sum({','.join(map(str, range(500)))})"),
    "more than 1000 frames": "no-op-component name=a input=Sum(Round(0,997),Round(0,991))",
    "too long for a network": repeated(100, "no-op-component input=Round(0,1000)"),
}


@pytest.mark.parametrize("message", ABSURD)
def test_absurd_sizes_are_refused(message):
    with pytest.raises(InputError, match=message):
        network_from_text(f"{START}{ABSURD[message]}\noutput name=output").context()


def test_bypasses_do_not_expand_exponentially():
    layers = repeated(200, "tdnnf-layer dim=4 bottleneck-dim=2")
    assert network_from_text(f"{START}{layers}output name=output").context() == (200, 200)
