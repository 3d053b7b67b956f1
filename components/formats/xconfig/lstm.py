"""The LSTM layers. Those with a p project their output, and the fast ones have their cells fused."""

from components.formats.xconfig.cell import Cell, Signal, joined, summed
from components.formats.xconfig.layer import Layer
from components.layers.base.options import parse_dim, parse_float


def _batchnorm_name(layer: Layer, name: str) -> str | None:
    return name if "batchnorm" in layer.options.kind else None


def plain(layer: Layer) -> None:
    """Expand an lstm-layer or an lstmp-layer, where each gate and product is a component."""
    projects = layer.options.kind.startswith("lstmp")
    cell = Cell(layer, projects, max_change=0.75)
    cell.take_l2()
    dropout = cell.take_dropout(per_frame=False) if projects else None
    peephole_settings = f"{cell.take_peephole_settings()} {cell.l2}"
    input_and_state = joined(cell.x, cell.earlier("r_t", cell.state_dim))
    previous = cell.earlier("c_t", cell.dim)

    def gate(letter: str, cell_value: Signal) -> Signal:
        affine = cell.affine(f"{letter}1_t", f"W_{letter}.xr", input_and_state, cell.dim)
        kind = "NaturalGradientPerElementScaleComponent"
        peephole = cell.elementwise(f"{letter}2_t", f"w_{letter}.c", kind, cell_value, peephole_settings)
        return cell.gate(letter, summed(affine, peephole), dropout, f"{letter}_t_predrop")

    candidate_input = cell.affine("g1_t", "W_c.xr", input_and_state, cell.dim)
    candidate = cell.nonlinearity("g_t", "g", "tanh", candidate_input)
    kept = cell.product("c1_t", "c1", gate("f", previous), previous)
    added = cell.product("c2_t", "c2", gate("i", previous), candidate)
    value = cell.truncation("c_t", "c", summed(kept, added))
    output = cell.product("m_t", "m", gate("o", value), cell.nonlinearity("h_t", "h", "tanh", value))
    state = output
    if projects:
        output = cell.affine("rp_t", "W_rp.m", output, cell.output_dim)
        state = cell.dim_range("r_t_preclip", output, 0, cell.state_dim)
    cell.truncation("r_t", "r", state)
    cell.set_output(output, _batchnorm_name(layer, "rp_t_batchnorm"))


def _fused_cells(cell: Cell, gates: Signal, dropout: str | None = None) -> Signal:
    """Add an LstmNonlinearity, which gives the cells' values c and then their outputs m."""
    inputs = [gates, cell.earlier("c_trunc", cell.dim)]
    options = cell.layer.quoted_settings("lstm-nonlinearity-options", "max-change=0.75")
    settings = f"cell-dim={cell.dim} {options} {cell.l2}"
    if dropout:
        itself = cell.named("dropout_mask", 3)  # a mask reads nothing, but its node must name an input
        mask_settings = f"output-dim=3 {dropout}"
        inputs.append(
            cell.node("dropout_mask", "dropout_mask", "DropoutMaskComponent", mask_settings, itself, 3)
        )
        settings = f"use-dropout=true {settings}"
    kind = "LstmNonlinearityComponent"
    return cell.node("lstm_nonlin", "lstm_nonlin", kind, settings, joined(*inputs), 2 * cell.dim)


def _feed_back(cell: Cell, letter: str, values_and_state: Signal) -> None:
    """Add the nodes that the next turn reads: c_trunc for the cells, and {letter}_trunc for the state."""
    truncated = cell.truncation(f"c{letter}_trunc", f"c{letter}_trunc", values_and_state)
    cell.dim_range("c_trunc", truncated, 0, cell.dim)
    cell.dim_range(f"{letter}_trunc", truncated, cell.dim, cell.state_dim)


def fast(layer: Layer) -> None:
    """Expand a fast-lstm-layer: one affine component for all the gates, and fused cells."""
    cell = Cell(layer, projects=False, max_change=1.5)
    cell.take_l2()
    input_and_state = joined(cell.x, cell.earlier("m_trunc", cell.dim))
    gates = cell.affine("W_all", "W_all", input_and_state, 4 * cell.dim)
    cells = _fused_cells(cell, gates)
    _feed_back(cell, "m", cells)
    output = cell.dim_range("m", cells, cell.dim, cell.dim)
    cell.set_output(output, _batchnorm_name(layer, "m_batchnorm"))


def fast_projected(layer: Layer) -> None:
    """Expand a fast-lstmp-layer, which projects the cells' outputs and feeds back part of that."""
    cell = Cell(layer, projects=True, max_change=1.5)
    cell.take_l2()
    input_and_state = joined(cell.x, cell.earlier("r_trunc", cell.state_dim))
    gates = cell.affine("W_all", "W_all", input_and_state, 4 * cell.dim)
    cells = _fused_cells(cell, gates, cell.take_dropout())
    output = cell.affine("rp", "W_rp", cell.dim_range("m", cells, cell.dim, cell.dim), cell.output_dim)
    values = cell.dim_range("c", cells, 0, cell.dim)
    state = cell.dim_range("r", output, 0, cell.state_dim)
    _feed_back(cell, "r", joined(values, state))
    cell.set_output(output, _batchnorm_name(layer, "rp_batchnorm"))


def bottlenecked(layer: Layer) -> None:
    """Expand an lstmb-layer: a fast LSTM whose gates' matrix is factored through a bottleneck."""
    cell = Cell(layer, projects=False, max_change=1.5)
    cell.take_l2()
    scaled_state = f"Scale({cell.take('self-scale', parse_float, 1.0)}, {layer.name}.m_trunc)"
    input_and_state = joined(cell.x, (f"IfDefined(Offset({scaled_state}, {cell.delay}))", cell.dim))
    bottleneck_dim = cell.take("bottleneck-dim", parse_dim)
    constraint = layer.settings(orthonormal_constraint=1.0)
    narrow = cell.affine("W_all_a", "W_all_a", input_and_state, bottleneck_dim, "LinearComponent", constraint)
    wide = cell.affine("W_all_b", "W_all_b", narrow, 4 * cell.dim, "LinearComponent")
    gates = cell.elementwise("W_all_b_so", "W_all_b_so", "ScaleAndOffsetComponent", wide, "max-change=0.75")
    cells = _fused_cells(cell, gates)
    _feed_back(cell, "m", cells)
    cell.set_output(cell.dim_range("m", cells, cell.dim, cell.dim), "m_batchnorm")


LAYERS = {
    "lstm-layer": plain,
    "lstmp-layer": plain,
    "lstmp-batchnorm-layer": plain,
    "fast-lstm-layer": fast,
    "fast-lstm-batchnorm-layer": fast,
    "fast-lstmp-layer": fast_projected,
    "fast-lstmp-batchnorm-layer": fast_projected,
    "lstmb-layer": bottlenecked,
}
