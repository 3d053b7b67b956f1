"""A layer that the planner has never seen, with optional reads and a period, as statistics pooling has."""

import numpy as np
import pytest

from components.backends.cpu.backend import CpuBackend
from components.backends.reference import Backend
from components.formats.files import network_from_text
from components.layers.base.component import Component
from components.layers.base.fields import DIM, Field
from components.network.descriptor import parse_descriptor
from components.network.network import Network, Node
from components.planner.minibatch import Minibatch, input_span
from components.steps.step import Gather
from components.steps.term import Term
from storage.errors import InputError
from tests.components import support

PERIOD, REACH = 3, 4


class WindowMean(Component):
    """At every third frame, the mean of those frames within reach that exist. It needs only its own."""

    fields = (Field("<Dim>", "dim", DIM),)
    modulus, reads_per_frame = PERIOD, 2 * REACH + 1

    def input_times(self, times, optional=True):
        return np.unique(times[:, None] + np.arange(-REACH, REACH + 1)) if optional else times

    def computable(self, times, present):
        return (times % PERIOD == 0) & present(times)

    def lower_to_steps(self, node, builder):
        source, terms = builder.input(node), []
        for position, time in enumerate(node.times):
            near = node.input_times[abs(node.input_times - time) <= REACH]
            terms.append(
                (Term(np.full(len(near), position), near, dim=self.dim, scale=1 / len(near)), source)
            )
        return builder.add(Gather(builder.output(node), terms))


def pooling_network(read="Round(pool, 3)"):
    front = network_from_text("""
        input-node name=input dim=2
        component name=affine type=AffineComponent input-dim=2 output-dim=5
        component-node name=affine component=affine input=input
        output-node name=output input=affine
    """)
    nodes = [
        front.nodes["input"],
        front.nodes["affine"],
        Node("component", "pool", parse_descriptor("affine"), "pool"),
        Node("output", "output", parse_descriptor(read)),
    ]
    return Network(nodes, {**front.components, "pool": WindowMean.build(dim=5)})


def minibatch(network, extra):
    span = input_span(network.context(), 8, 1, extra)
    features = np.random.default_rng(0).standard_normal((len(span), 3, 2), np.float32)
    return span, Minibatch(3, 8, 1, {"input": features}, extra_context=extra)


@pytest.mark.parametrize("backend", [Backend, CpuBackend])
@pytest.mark.parametrize("extra", [(0, 0), (1, 2), (9, 9)])
def test_it_reads_the_frames_that_exist(backend, extra):
    network = pooling_network()
    assert (network.context(), network.modulus) == ((2, 0), PERIOD)
    span, batch = minibatch(network, extra)
    affine = network.components["affine"]
    frames = batch.inputs["input"] @ affine.linear.T + affine.bias
    expected = [frames[abs(np.array(span) - (t - t % PERIOD)) <= REACH].mean(axis=0) for t in range(8)]
    np.testing.assert_allclose(support.forward(network, batch, backend()), expected, atol=1e-5)


def test_derivatives_pass_through_it():
    network = pooling_network()
    support.check_gradient(network, minibatch(network, (1, 2))[1])


def test_a_frame_that_it_cannot_give_is_refused_or_left_to_a_failover():
    network = pooling_network("pool")
    with pytest.raises(InputError, match="cannot be computed"):
        support.forward(network, minibatch(network, (0, 0))[1])
    network = pooling_network("Failover(pool, Const(7, 5))")
    output = support.forward(network, minibatch(network, (0, 0))[1])
    assert [bool((frame == 7).all()) for frame in output] == [t % PERIOD != 0 for t in range(8)]
