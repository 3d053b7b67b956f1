"""Real models, and files that are damaged or are not models."""

import re
from contextlib import suppress
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from components.formats.files import (
    load_model,
    load_transition_model,
    model_bytes,
    network_from_text,
    save_model,
)
from components.formats.nnet3 import Model
from components.formats.onnx.export import export_network
from components.hmm.transition_model import State, Topology, TransitionModel
from storage.errors import InputError
from storage.kaldi.tables import read_ints, read_table
from tests.components import support
from tests.components.examples import (
    EXAMPLES,
    PROTOTYPE,
    config_around,
    onnx_session,
    parse,
    read_only_matrix,
)

each_real_model = pytest.mark.parametrize("name", ["fsdd/nnet/final.mdl", "an4/chain/final.mdl"])


def assert_same_words(ours, theirs):
    """Like assert_same_dump, but quick on millions of numbers, since nearly all are spelt alike."""
    ours, theirs = ours.split(), theirs.split()
    assert len(ours) == len(theirs)
    different = np.array([pair for pair in zip(ours, theirs, strict=True) if pair[0] != pair[1]], float)
    np.testing.assert_allclose(*different.reshape(-1, 2).T, rtol=2e-6)


@each_real_model
def test_a_real_model_is_copied_without_loss(kaldi, corpora, tmp_path, name):
    model = load_model(corpora / name)
    save_model(model, tmp_path / "binary")
    save_model(model, tmp_path / "text", binary=False)
    expected = kaldi(f"nnet3-am-copy --binary=false {corpora / name} -").stdout
    for copy in ("binary", "text"):
        assert_same_words(kaldi(f"nnet3-am-copy --binary=false {copy} -", cwd=tmp_path).stdout, expected)
    from_text = parse(expected.encode())
    np.testing.assert_allclose(
        from_text.network.weights.parameters, model.network.weights.parameters, rtol=1e-6
    )
    np.testing.assert_allclose(from_text.priors, model.priors, rtol=1e-6)


@pytest.mark.parametrize(("name", "stride"), [("fsdd/nnet/final.mdl", 1), ("an4/chain/final.mdl", 3)])
def test_a_real_model_computes_what_nnet3_compute_does(kaldi, corpora, tmp_path, name, stride):
    network, corpus = load_model(corpora / name).network, corpora / name.split("/")[0]
    kaldi(f"head -1 dev/feats.scp | apply-cmvn-sliding scp:- ark:{tmp_path}/in", cwd=corpus)
    ((key, _),) = read_table(tmp_path / "in", lambda reader: reader.matrix())
    features, others, flags = read_only_matrix(tmp_path / "in"), {}, ""
    if "ivector" in network.inputs:
        others["ivector"] = np.random.default_rng(0).standard_normal((1, network.dims["ivector"]), np.float32)
        (tmp_path / "ivector").write_text(f"{key} [ {' '.join(map(str, others['ivector'][0]))} ]\n")
        flags = "--ivectors=ark:ivector"
    kaldi(
        f"nnet3-compute --use-gpu=no --frame-subsampling-factor={stride} {flags}"
        f" {corpora / name} ark:in ark:out",
        cwd=tmp_path,
    )
    expected = read_only_matrix(tmp_path / "out")
    ours = support.compute_utterance(
        network, features, stride=stride, **{k: v[None] for k, v in others.items()}
    )
    session = onnx_session(export_network(network, stride=stride).SerializeToString())
    (exported,) = session.run(None, {"input": features, **others})
    print("difference", abs(ours - expected).max(), abs(exported - expected).max())
    np.testing.assert_allclose(ours, expected, atol=1e-4, rtol=0)
    np.testing.assert_allclose(exported, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["fsdd/gmm/final.mdl", "an4/gmm/final.mdl", "an4/chain/0.trans_mdl"])
def test_transition_models_match(kaldi, corpora, tmp_path, name):
    source = corpora / name
    kaldi(
        f"copy-transition-model --binary=true {source} binary &&"
        f" copy-transition-model --binary=false {source} text",
        cwd=tmp_path,
    )
    binary, network = (tmp_path / "binary").read_bytes(), support.tdnnf()
    assert model_bytes(Model(network, load_transition_model(source))).startswith(binary)

    save_model(Model(network, load_transition_model(tmp_path / "text")), tmp_path / "ours", binary=False)
    again = kaldi("copy-transition-model --binary=false ours -", cwd=tmp_path).stdout
    assert_same_words(again, (tmp_path / "text").read_text())

    pdfs = load_transition_model(source).pdf_of_id
    (tmp_path / "ali").write_text(f"u {' '.join(map(str, range(1, len(pdfs))))}\n")
    kaldi(f"ali-to-pdf {source} ark:ali ark:pdfs", cwd=tmp_path)
    assert pdfs[1:].tolist() == dict(read_table(tmp_path / "pdfs", read_ints))["u"].tolist()


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("fsdd/gmm/final.mdl", "this is a GMM"),
        ("an4/chain/0.trans_mdl", "only a transition model"),
        ("an4/chain/tree", "not an nnet3 model"),
        ("an4/chain/den.fst", "not an nnet3 model"),
        ("an4/chain/network.xconfig", "descant model init"),
        ("an4/chain/final.config", "descant model init"),
    ],
)
def test_other_files_are_named_for_what_they_are(corpora, name, complaint):
    with pytest.raises(InputError, match=f"{name}: .*{complaint}"):
        load_model(corpora / name)


@cache
def small_mdl():
    topology = Topology((1, 2), (State(0, 1, ((0, 0.5), (1, 0.5))), State(-1, -1, ())))
    transitions = TransitionModel([topology], np.int32([[1, 0, 0, 1], [2, 0, 2, 2]]), np.full(5, -0.5, "f"))
    network = support.randomize(network_from_text(config_around("BatchNormComponent dim=2")))
    return Model(network, transitions, np.float32([0.25, 0.25, 0.5]))


@cache
def small_model(binary):
    return model_bytes(small_mdl(), binary)


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("nnet1", [True, False])
def test_a_cut_model_is_refused_wherever_it_is_cut(binary, nnet1):
    data = (
        model_bytes(Model(network_from_text(PROTOTYPE), nnet1=True), binary) if nnet1 else small_model(binary)
    )
    whole = len(data.rstrip())
    for length in {*range(0, whole, 1 + whole // 400), *range(whole - 30, whole)}:
        with pytest.raises(InputError):
            parse(data[:length])


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        (r"component=below input=input", "component=below input=Offset(it, -1)", "below and it form a cycle"),
        (r"input=input", "input=Offset(input, 1000000)", "may not exceed 10000"),
        (r"<Dim> 2", "<Dim> 2000000000", "component it .*<Dim>: .*between 1 and 1048576"),
        (r"<Dim> 2", "<Dim> -2", "between 1 and"),
        (r"<NumComponents> 3", "<NumComponents> 2000000000", "claims 2000000000 components"),
        (r"<Tuples> 2", "<Tuples> 2000000000", "claims 2000000000 entries"),
        (r"<Tuples> 2 \n1", "<Tuples> 2 \n99999999999", "too large"),
        (r"<BiasParams>  \[ \S+", "<BiasParams> [ nan", "component below .*<BiasParams>: .*NaN"),
        (r"<LinearParams>  \[\s+\S+", "<LinearParams> [ -inf", "<LinearParams>: .*infinity"),
        (r"<StatsVar>  \[ \S+", "<StatsVar> [ nan", "<StatsVar>: .*NaN"),
        (r"<Epsilon> \S+", "<Epsilon> inf", "<Epsilon>: .*finite"),
        (r"<ComponentName> above", "<ComponentName> below", "two components are named below"),
        (
            r"(?s)<BatchNormComponent>.*</BatchNormComponent>",
            "<ClipGradientComponent> 1 </ClipGradientComponent>",
            r"unsupported components: it \(ClipGradient",
        ),
        (r"<Nnet3>", "<Nnet>", "nnet2"),
    ],
)
def test_a_bad_model_is_refused_by_name(old, new, complaint):
    text, count = re.subn(old, new, small_model(False).decode(), count=1)
    assert count
    with pytest.raises(InputError, match=complaint):
        parse(text.encode())


def test_a_header_that_claims_a_vast_matrix_is_refused():
    data = small_model(True)
    start = data.index(b"FM ") + 3
    with pytest.raises(InputError, match="cut short"):
        parse(data[:start] + b"\4\xff\xff\xff\x7f" * 2 + data[start + 10 :])


def test_a_short_description_cannot_fill_the_memory():
    lines = [f"component name=c{index} type=TanhComponent dim=1000000" for index in range(5000)]
    with pytest.raises(InputError, match=r"line 6: .*more than 16777216 statistics"):
        network_from_text("\n".join(lines))
    with pytest.raises(InputError, match="more than 1073741824 parameters"):
        network_from_text("component name=a type=AffineComponent input-dim=1000000 output-dim=1000000")


def test_a_text_model_may_have_crlf_and_a_byte_order_mark():
    text = small_model(False)
    assert model_bytes(parse(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"))) == model_bytes(parse(text))


@cache
def seeds(binary):
    """The models to damage, each with its file."""
    models = [Model(network_from_text(config_around(example))) for example in EXAMPLES]
    others = [small_mdl(), Model(network_from_text(PROTOTYPE), nnet1=True)]
    return [(model, model_bytes(model, binary)) for model in models + others * 8]


WORDS = [
    "",
    "0",
    "1",
    "-1",
    "3",
    "0.5",
    "1e38",
    "1e-45",
    "nan",
    "2147483647",
    "9" * 30,
    "[",
    "]",
    "T",
    "é",
    ",",
    "(",
]
EDITS = st.lists(st.tuples(st.integers(0, 10**6), st.integers(0, 10**6)), min_size=1, max_size=3)


def with_words_changed(text, edits):
    """Half the edits put an odd word in a place, and half another of the text's own."""
    parts = re.split(r"([\s=,()]+)", text)
    places = [index for index in range(0, len(parts), 2) if not re.fullmatch(r"-?\d\.\d{5,}.*", parts[index])]
    for place, choice in edits:
        other = parts[places[choice // 2 % len(places)]]
        parts[places[place % len(places)]] = other if choice % 2 else WORDS[choice // 2 % len(WORDS)]
    return "".join(parts)


def assert_usable(model):
    """What is accepted can be written, and comes back the same."""
    again = parse(model_bytes(model))
    assert np.isfinite(model.network.weights.parameters).all()
    np.testing.assert_array_equal(again.network.weights.parameters, model.network.weights.parameters)


def refused_or_usable(read):
    model = None
    with suppress(InputError):
        model = read()
    if model:
        assert_usable(model)


def assert_read_as(data, expected):
    model = parse(data)
    assert model.network.nodes == expected.network.nodes
    for name, component in expected.network.components.items():
        assert model.network.components[name].structure() == component.structure()
    np.testing.assert_array_equal(model.network.weights.parameters, expected.network.weights.parameters)
    np.testing.assert_array_equal(model.priors, expected.priors)


@settings(max_examples=250)
@given(st.integers(0, 10**6), EDITS)
def test_fuzzed_binary_models(which, edits):
    model, undamaged = seeds(True)[which % len(seeds(True))]
    assert_read_as(undamaged, model)
    data = bytearray(undamaged)
    for place, byte in edits:
        data[place % len(data)] = byte % 256
    refused_or_usable(lambda: parse(bytes(data)))


@settings(max_examples=250)
@given(st.integers(0, 10**6), EDITS)
def test_fuzzed_text_models(which, edits):
    model, undamaged = seeds(False)[which % len(seeds(False))]
    assert_read_as(undamaged, model)
    refused_or_usable(lambda: parse(with_words_changed(undamaged.decode(), edits).encode()))


def assert_config_is_read_right(example):
    """The component has the example's type, and each number that the example sets and `info` shows."""
    network = network_from_text(config_around(example))
    assert (network.dims["input"], network.dims["output"]) == (4, 3)
    kind, *pairs = example.split()
    info = network.components["it"].info()
    assert info["type"] == kind
    for key, value in (pair.split("=") for pair in pairs):
        if type(info.get(key)) in (int, float):
            assert info[key] == float(value), key


def assert_prototype_is_read_right():
    network = network_from_text(PROTOTYPE)
    dims = [component.output_dim for component in network.components.values()]
    assert dims == [int(dim) for dim in re.findall(r"<OutputDim> (\d+)", PROTOTYPE)]
    assert network.context() == (2, 2)
    assert (network.components["rescale3"].scales == 0.75).all()


@settings(max_examples=250)
@given(st.sampled_from(EXAMPLES + [None] * 8), EDITS)
def test_fuzzed_configs_and_prototypes(example, edits):
    if example:
        assert_config_is_read_right(example)
    else:
        assert_prototype_is_read_right()
    text = with_words_changed(config_around(example) if example else PROTOTYPE, edits)
    refused_or_usable(lambda: Model(network_from_text(text)))
