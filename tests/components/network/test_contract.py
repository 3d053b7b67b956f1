"""What every component type must do."""

import io

import numpy as np
import pytest

from components.backends.cpu import CpuBackend
from components.backends.reference import Backend
from components.formats.files import load_model, model_bytes, network_from_text, save_model
from components.formats.nnet3 import Model, read_model
from components.layers.base.component import TYPES
from storage.errors import InputError
from storage.kaldi.wire import Reader
from tests.components import support
from tests.components.examples import EXAMPLES, assert_same_dump, config_around, network_around

each_example = pytest.mark.parametrize("example", EXAMPLES)


def test_every_type_has_an_example():
    assert {example.split()[0] for example in EXAMPLES} == set(TYPES)


@each_example
def test_gradient_matches_finite_differences(example):
    network = network_around(example)
    batch = support.random_batch(network, np.random.default_rng(0))
    support.check_gradient(network, batch)


@each_example
def test_the_tuned_cpu_path_matches_the_reference(example):
    network, rng = network_around(example), np.random.default_rng(0)
    batches = [support.random_batch(network, rng, stride=stride) for stride in (1, 3, 1)]
    tuned, plain = (support.train(network, batches, ops, debug=True) for ops in (CpuBackend(), Backend()))
    assert support.relative_error(support.change(tuned), support.change(plain)) < 1e-4
    np.testing.assert_allclose(
        *(t.executor.weights().statistics for t in (tuned, plain)), rtol=1e-4, atol=1e-4
    )


@each_example
@pytest.mark.parametrize("binary", [True, False])
def test_writing_and_reading_loses_nothing(example, binary):
    network = network_around(example)
    again = read_model(Reader.open(io.BytesIO(model_bytes(Model(network), binary)))).network
    assert (again.weights.parameters == network.weights.parameters).all()
    assert_same_dump(*(model_bytes(Model(each), binary=False).decode() for each in (again, network)))


@each_example
def test_unknown_options_are_refused(example):
    with pytest.raises(InputError, match=r"component it: .*colour"):
        network_from_text(config_around(example).replace(example, f"{example} colour=red"))


@pytest.mark.parametrize("example", [each for each in EXAMPLES if "ParametricRelu" not in each])
def test_kaldi_builds_the_same_component_and_computes_the_same_output(kaldi, tmp_path, example):
    (tmp_path / "config").write_text(config_around(example))
    network = network_around(example)
    save_model(Model(network), tmp_path / "ours.raw")
    features = np.random.default_rng(0).standard_normal((11, 4), np.float32)
    support.write_ark(tmp_path / "in.ark", {"u": features})
    kaldi(
        "nnet3-init config kaldi.raw && nnet3-copy --binary=false kaldi.raw kaldi.txt &&"
        " nnet3-compute --use-gpu=no ours.raw ark:in.ark ark:out.ark",
        cwd=tmp_path,
    )
    expected = Reader.open(io.BytesIO((tmp_path / "out.ark").read_bytes()[2:])).matrix()
    np.testing.assert_allclose(support.compute_utterance(network, features), expected, atol=1e-4, rtol=0)

    theirs, dump = load_model(tmp_path / "kaldi.raw"), (tmp_path / "kaldi.txt").read_text()
    assert_same_dump(model_bytes(theirs, binary=False).decode(), dump)
    fresh = network_from_text(config_around(example))
    for key, value in theirs.network.components["it"].info().items():
        assert fresh.components["it"].info()[key] == pytest.approx(value), key
