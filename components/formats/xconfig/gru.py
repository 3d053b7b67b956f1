"""The GRU layers. A pgru projects its output, and an opgru also has an output gate and no reset gate.

Those named norm keep the state at unit size and batch-normalise the output.
"""

from typing import NamedTuple

from components.formats.xconfig.cell import Cell, Signal, joined, summed
from components.formats.xconfig.layer import Layer


class _ProjectionNames(NamedTuple):
    """Kaldi's names for the nodes of a projection, which differ from layer to layer."""

    output: str
    before_batchnorm: str
    state: str
    normalised_state: str


class _Gru(Cell):
    """What the plain and the fast GRU layers share."""

    def __init__(self, layer: Layer) -> None:
        *prefixes, kind, _ = layer.options.kind.split("-")
        self.is_norm = "norm" in prefixes
        self.projects = kind != "gru"
        self.has_output_gate = kind == "opgru"
        super().__init__(layer, self.projects, max_change=0.75)
        self.dropout = self.take_dropout(per_frame=True) if self.is_norm else None
        self.peephole_settings = self.take_peephole_settings()
        self.state = self.earlier("s_t", self.state_dim)

    def gates(self, weights: str, undropped: str) -> tuple[Signal, Signal]:
        """Add the update gate z, and then the output gate o or the reset gate r.

        The arguments name a gate's affine component and its node before dropout, with {} for its letter.
        """

        def gate(letter: str, dim: int) -> Signal:
            affine = self.affine(f"{letter}_t_pre", weights.format(letter), joined(self.x, self.state), dim)
            dropout_component = "dropout" if self.has_output_gate else f"dropout_{letter}"
            return self.gate(letter, affine, self.dropout, undropped.format(letter), dropout_component)

        update = gate("z", self.dim)
        if self.has_output_gate:
            return update, gate("o", self.dim)
        return update, gate("r", self.state_dim)

    def finish_projected(self, source: Signal, weights: str, names: _ProjectionNames) -> None:
        """Project `source` to the layer's output, and feed its first columns back as the state."""
        name = names.before_batchnorm if self.is_norm else names.output
        output = self.affine(name, weights, source, self.output_dim)
        state = self.dim_range(names.state, output, 0, self.state_dim)
        if self.is_norm:
            state = self.elementwise(names.normalised_state, "renorm", "NormalizeComponent", state)
            output = self.elementwise(names.output, "batchnorm", "BatchNormComponent", output)
        self.feed_back(state)
        self.set_output(output)

    def feed_back(self, state: Signal) -> Signal:
        """Add the node s_t, which the next turn reads."""
        return self.truncation("s_t", "s_r", state, decays=False)


def plain(layer: Layer) -> None:
    """Expand a GRU layer where each gate and product is a component."""
    cell = _Gru(layer)
    if cell.has_output_gate and cell.is_norm:
        cell.take_l2()
    update, second_gate = cell.gates("W_z.xs_{}", "{}_predrop_t")
    previous = cell.earlier("y_t", cell.dim) if cell.projects else cell.state
    if cell.has_output_gate:
        kind = "NaturalGradientPerElementScaleComponent"
        recurrent = cell.elementwise("h_t_pre2", "W_h.UW_elementwise", kind, previous, cell.peephole_settings)
        candidate_input = summed(cell.affine("h_t_pre", "W_h.UW", cell.x, cell.dim), recurrent)
    else:
        reset_state = cell.product("h1_t", "h1", second_gate, cell.state)
        candidate_input = cell.affine("h_t_pre", "W_h.UW", joined(cell.x, reset_state), cell.dim)
    candidate = cell.nonlinearity("h_t", "h", "tanh", candidate_input)
    one_minus_update = f"Sum(Scale(-1.0, {update[0]}), Const(1.0, {cell.dim}))", cell.dim
    added = cell.product("y1_t", "y1", candidate, one_minus_update)
    kept = cell.product("y2_t", "y2", previous, update)
    value = cell.elementwise("y_t", "y", "NoOpComponent", summed(added, kept))
    if not cell.projects:
        cell.set_output(cell.feed_back(value))
        return
    if cell.has_output_gate:
        value = cell.product("y_o_t", "o1", second_gate, value)
    names = _ProjectionNames(
        output="sn_t",
        before_batchnorm="sn_nobatchnorm_t",
        state="s_t_preclip",
        normalised_state="s_t_preclip_renorm" if cell.has_output_gate else "s_renorm_t",
    )
    cell.finish_projected(value, "W_s.ys", names)


def fast(layer: Layer) -> None:
    """Expand a GRU layer whose candidate and update are one fused component."""
    cell = _Gru(layer)
    update, second_gate = cell.gates("W_{}.xs" if cell.projects else "W_{}.xh", "{}_t_predrop")
    input_part = cell.affine("hpart_t", "W_hpart.x", cell.x, cell.dim)
    settings = f"cell-dim={cell.dim} {layer.quoted_settings('gru-nonlinearity-options', 'max-change=0.75')}"
    previous = [cell.earlier("c_t", cell.dim)] if cell.projects else []  # otherwise it is the state
    if cell.has_output_gate:
        kind = "OutputGruNonlinearityComponent"
        source = joined(update, input_part, *previous)
    else:
        kind = "GruNonlinearityComponent"
        source = joined(update, second_gate, input_part, *previous, cell.state)
        settings += f" recurrent-dim={cell.state_dim}"
    candidate_and_value = cell.node("gru_nonlin_t", "gru_nonlin", kind, settings, source, 2 * cell.dim)
    value = cell.dim_range("c_t" if cell.projects else "y_t", candidate_and_value, cell.dim, cell.dim)
    if not cell.projects:
        cell.feed_back(value)
        cell.set_output(value)
        return
    names = _ProjectionNames(
        output="y_t",
        before_batchnorm="y_t_tmp",
        state="s_t_preclip" if cell.has_output_gate and not cell.is_norm else "s_t_pre",
        normalised_state="s_t_renorm",
    )
    if cell.has_output_gate:
        cell.finish_projected(cell.product("cdoto", "cdoto", value, second_gate), "W_y.cdoto", names)
    else:
        cell.finish_projected(value, "W_y.c", names)


LAYERS = {
    f"{speed}{kind}-layer": fast if speed else plain
    for speed in ("", "fast-")
    for kind in ("gru", "pgru", "opgru", "norm-pgru", "norm-opgru")
}
