"""The GRU layers. A pgru projects its output, and an opgru also has an output gate for the reset gate.

Those named norm keep the state at unit size and batch-normalise the output.
"""

from components.formats.xconfig.cell import Cell, Signal, joined, summed
from components.formats.xconfig.layer import Layer


class _Gru(Cell):
    def __init__(self, layer: Layer) -> None:
        *traits, kind, _ = layer.options.kind.split("-")
        self.is_norm = "norm" in traits
        self.projects, self.shows = kind != "gru", kind == "opgru"
        super().__init__(layer, self.projects, max_change=0.75)
        self.dropout = self.take_dropout(per_frame=True) if self.is_norm else None
        self.peephole, self.state = self.take_peephole_settings(), self.earlier("s_t", self.state_dim)

    def gates(self, weights: str, undropped: str) -> tuple[Signal, Signal]:
        """The update gate, and the output gate or the reset gate. The two names are patterns for a letter."""

        def gate(letter: str, dim: int) -> Signal:
            given = self.affine(f"{letter}_t_pre", weights.format(letter), joined(self.x, self.state), dim)
            dropper = "dropout" if self.shows else f"dropout_{letter}"
            return self.gate(letter, given, self.dropout, undropped.format(letter), dropper)

        return gate("z", self.dim), gate("o", self.dim) if self.shows else gate("r", self.state_dim)

    def project(self, source: Signal, weights: str, names: tuple[str, str, str, str]) -> None:
        """The names are of the output, the output before batch-norm, the state's part and that normalised."""
        final, raw, part, normalised = names
        output = self.affine(raw if self.is_norm else final, weights, source, self.output_dim)
        state = self.part(part, output, 0, self.state_dim)
        if self.is_norm:
            state = self.same(normalised, "renorm", "NormalizeComponent", state)
            output = self.same(final, "batchnorm", "BatchNormComponent", output)
        self.close(state, output)

    def close(self, state: Signal, output: Signal | None = None) -> None:
        truncated = self.truncation("s_t", "s_r", state, decays=False)
        self.give(output or truncated)


def plain(layer: Layer) -> None:
    cell = _Gru(layer)
    if cell.shows and cell.is_norm:
        cell.take_l2()
    update, other = cell.gates("W_z.xs_{}", "{}_predrop_t")
    previous = cell.earlier("y_t", cell.dim) if cell.projects else cell.state
    if cell.shows:
        kind = "NaturalGradientPerElementScaleComponent"
        own = cell.same("h_t_pre2", "W_h.UW_elementwise", kind, previous, cell.peephole)
        given = summed(cell.affine("h_t_pre", "W_h.UW", cell.x, cell.dim), own)
    else:
        given = cell.affine(
            "h_t_pre", "W_h.UW", joined(cell.x, cell.product("h1_t", "h1", other, cell.state)), cell.dim
        )
    rest = f"Sum(Scale(-1.0, {update[0]}), Const(1.0, {cell.dim}))", cell.dim
    fresh = cell.product("y1_t", "y1", cell.squash("h_t", "h", "tanh", given), rest)
    value = cell.same(
        "y_t", "y", "NoOpComponent", summed(fresh, cell.product("y2_t", "y2", previous, update))
    )
    if not cell.projects:
        return cell.close(value)
    names = "sn_t", "sn_nobatchnorm_t", "s_t_preclip", "s_t_preclip_renorm" if cell.shows else "s_renorm_t"
    cell.project(cell.product("y_o_t", "o1", other, value) if cell.shows else value, "W_s.ys", names)


def fast(layer: Layer) -> None:
    cell = _Gru(layer)
    update, other = cell.gates("W_{}.xs" if cell.projects else "W_{}.xh", "{}_t_predrop")
    given = cell.affine("hpart_t", "W_hpart.x", cell.x, cell.dim)
    settings = f"cell-dim={cell.dim} {layer.quoted_settings('gru-nonlinearity-options', 'max-change=0.75')}"
    previous = [cell.earlier("c_t", cell.dim)] * cell.projects
    if cell.shows:
        kind, source = "OutputGruNonlinearityComponent", joined(update, given, *previous)
    else:
        kind, source = "GruNonlinearityComponent", joined(update, other, given, *previous, cell.state)
        settings += f" recurrent-dim={cell.state_dim}"
    both = cell.node("gru_nonlin_t", "gru_nonlin", kind, settings, source, 2 * cell.dim)
    value = cell.part("c_t" if cell.projects else "y_t", both, cell.dim, cell.dim)
    if not cell.projects:
        return cell.close(value, value)
    names = (
        "y_t",
        "y_t_tmp",
        "s_t_preclip" if cell.shows and not cell.is_norm else "s_t_pre",
        "s_t_renorm",
    )
    if cell.shows:
        cell.project(cell.product("cdoto", "cdoto", value, other), "W_y.cdoto", names)
    else:
        cell.project(value, "W_y.c", names)


LAYERS = {
    f"{speed}{kind}-layer": fast if speed else plain
    for speed in ("", "fast-")
    for kind in ("gru", "pgru", "opgru", "norm-pgru", "norm-opgru")
}
