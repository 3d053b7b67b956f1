"""Exported models under onnxruntime, against our own executor. test_model_files has the real models."""

import numpy as np
import onnx
import pytest

from components.formats.files import network_from_text
from components.formats.onnx.export import export_network
from storage.errors import InputError
from tests.components import support
from tests.components.examples import EXAMPLES, PROTOTYPE, network_around, onnx_session


def check(network, stride=1, lengths=(1, 2, 3, 17), **others):
    exported = export_network(network, stride=stride)
    onnx.checker.check_model(exported, full_check=True)
    session = onnx_session(exported.SerializeToString())
    for length in lengths:
        features = np.random.default_rng(length).standard_normal((length, network.dims["input"]), np.float32)
        (output,) = session.run(None, {"input": features, **others})
        held = {name: rows[:, None] for name, rows in others.items()}
        expected = support.compute_utterance(network, features, stride=stride, **held)
        assert output.shape == expected.shape
        np.testing.assert_allclose(output, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("example", EXAMPLES)
def test_every_component(example):
    network = network_around(example)
    network.weights.parameters[:] += 0.1 * np.random.default_rng(0).standard_normal(
        len(network.weights.parameters)
    )
    check(network, lengths=(9,))


@pytest.mark.parametrize("stride", [1, 3])
@pytest.mark.parametrize(
    "descriptor",
    [
        "Append(Offset(h, -2), part, Offset(input, 3))",
        "Sum(Scale(0.5, h), Sum(Offset(h, 6), Const(2, 4)))",
        "Append(Round(Offset(h, -1), 4), Offset(Round(h, 2), -3))",
        "Append(ReplaceIndex(h, t, 2), ReplaceIndex(input, x, 0))",
        "Append(ReplaceIndex(h, t, 0), Offset(h, -1))",
        "Switch(h, Offset(h, -1), Const(1, 4))",
        "Switch(h, input)",
        "Append(h, IfDefined(Offset(h, -2)), IfDefined(Offset(part, 4)))",
        "Failover(Offset(h, 2), Failover(Offset(h, -3), Scale(3, input)))",
        "IfDefined(Switch(Offset(h, 1), Offset(input, -2)))",
    ],
)
def test_every_descriptor(descriptor, stride):
    config = f"""
        input-node name=input dim=4
        component name=h type=TdnnComponent input-dim=4 output-dim=4 time-offsets=-1,0,2
        component-node name=h component=h input=input
        dim-range-node name=part input-node=h dim-offset=1 dim=2
        output-node name=output input=Append({descriptor}, Offset(input, 2))"""
    check(network_from_text(config), stride)


@pytest.mark.parametrize("stride", [1, 3])
def test_a_tdnnf_network(stride):
    check(support.randomize(support.tdnnf(dropout=0.2)), stride)


def test_an_nnet1_network():
    check(network_from_text(PROTOTYPE))


IVECTOR = """
input dim=3 name=ivector
input dim=4 name=input
relu-renorm-layer name=a dim=8 input=Append(-1, 0, 1, ReplaceIndex(ivector, t, 0))
output-layer name=output dim=5 param-stddev=1
output-layer name=output-xent input=a dim=6 param-stddev=1
"""


def test_an_ivector_is_a_second_input():
    check(network_from_text(IVECTOR), ivector=np.float32([[1, -2, 0.5]]))


def test_the_output_can_be_chosen_and_the_time_axis_is_free():
    network = network_from_text(IVECTOR)
    session = onnx_session(export_network(network, "output-xent").SerializeToString())
    shapes = {each.name: each.shape for each in (*session.get_inputs(), *session.get_outputs())}
    assert shapes == {"input": ["frames", 4], "ivector": ["ivector_rows", 3], "output-xent": ["frames", 6]}
    with pytest.raises(InputError, match="no output named other: output, output-xent"):
        export_network(network, "other")
