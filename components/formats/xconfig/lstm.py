"""The LSTM layers. Those with a p project their output, and the fast ones have their cells fused."""

from components.formats.xconfig.cell import Cell, Signal, joined, summed
from components.formats.xconfig.layer import Layer
from components.layers.base.options import parse_dim, parse_float


def plain(layer: Layer) -> None:
    projects = layer.options.kind.startswith("lstmp")
    cell = Cell(layer, projects, max_change=0.75)
    cell.take_l2()
    dropout = cell.take_dropout(per_frame=False) if projects else None
    peephole = f"{cell.take_peephole_settings()} {cell.l2}"
    both, previous = joined(cell.x, cell.earlier("r_t", cell.state_dim)), cell.earlier("c_t", cell.dim)

    def gate(letter: str, seen: Signal) -> Signal:
        given = cell.affine(f"{letter}1_t", f"W_{letter}.xr", both, cell.dim)
        peep = cell.same(
            f"{letter}2_t", f"w_{letter}.c", "NaturalGradientPerElementScaleComponent", seen, peephole
        )
        return cell.gate(letter, summed(given, peep), dropout, f"{letter}_t_predrop")

    candidate = cell.squash("g_t", "g", "tanh", cell.affine("g1_t", "W_c.xr", both, cell.dim))
    kept = cell.product("c1_t", "c1", gate("f", previous), previous)
    value = cell.truncation(
        "c_t", "c", summed(kept, cell.product("c2_t", "c2", gate("i", previous), candidate))
    )
    state = output = cell.product("m_t", "m", gate("o", value), cell.squash("h_t", "h", "tanh", value))
    if projects:
        output = cell.affine("rp_t", "W_rp.m", output, cell.output_dim)
        state = cell.part("r_t_preclip", output, 0, cell.state_dim)
    cell.truncation("r_t", "r", state)
    cell.give(output, "rp_t_batchnorm" if "batchnorm" in layer.options.kind else None)


def _cells(cell: Cell, gates: Signal, dropout: str | None = None) -> Signal:
    parts = [gates, cell.earlier("c_trunc", cell.dim)]
    settings = (
        f"cell-dim={cell.dim} {cell.layer.quoted_settings('lstm-nonlinearity-options', 'max-change=0.75')}"
    )
    if dropout:
        own, sizes = cell.named("dropout_mask", 3), f"output-dim=3 {dropout}"
        parts.append(cell.node("dropout_mask", "dropout_mask", "DropoutMaskComponent", sizes, own, 3))
        settings = f"use-dropout=true {settings}"
    kind = "LstmNonlinearityComponent"
    return cell.node(
        "lstm_nonlin", "lstm_nonlin", kind, f"{settings} {cell.l2}", joined(*parts), 2 * cell.dim
    )


def _feed_back(cell: Cell, letter: str, both: Signal) -> None:
    """`both` is the cells' values and then the state."""
    truncated = cell.truncation(f"c{letter}_trunc", f"c{letter}_trunc", both)
    cell.part("c_trunc", truncated, 0, cell.dim)
    cell.part(f"{letter}_trunc", truncated, cell.dim, cell.state_dim)


def fast(layer: Layer) -> None:
    cell = Cell(layer, projects=False, max_change=1.5)
    cell.take_l2()
    both = _cells(
        cell, cell.affine("W_all", "W_all", joined(cell.x, cell.earlier("m_trunc", cell.dim)), 4 * cell.dim)
    )
    _feed_back(cell, "m", both)
    cell.give(
        cell.part("m", both, cell.dim, cell.dim), "m_batchnorm" if "batchnorm" in layer.options.kind else None
    )


def fast_projected(layer: Layer) -> None:
    cell = Cell(layer, projects=True, max_change=1.5)
    cell.take_l2()
    gates = cell.affine(
        "W_all", "W_all", joined(cell.x, cell.earlier("r_trunc", cell.state_dim)), 4 * cell.dim
    )
    both = _cells(cell, gates, cell.take_dropout())
    output = cell.affine("rp", "W_rp", cell.part("m", both, cell.dim, cell.dim), cell.output_dim)
    _feed_back(
        cell, "r", joined(cell.part("c", both, 0, cell.dim), cell.part("r", output, 0, cell.state_dim))
    )
    cell.give(output, "rp_batchnorm" if "batchnorm" in layer.options.kind else None)


def bottlenecked(layer: Layer) -> None:
    cell = Cell(layer, projects=False, max_change=1.5)
    cell.take_l2()
    scaled = f"Scale({cell.take('self-scale', parse_float, 1.0)}, {layer.name}.m_trunc)"
    source = joined(cell.x, (f"IfDefined(Offset({scaled}, {cell.delay}))", cell.dim))
    width, constraint = cell.take("bottleneck-dim", parse_dim), layer.settings(orthonormal_constraint=1.0)
    narrow = cell.affine("W_all_a", "W_all_a", source, width, "LinearComponent", constraint)
    wide = cell.affine("W_all_b", "W_all_b", narrow, 4 * cell.dim, "LinearComponent")
    both = _cells(
        cell, cell.same("W_all_b_so", "W_all_b_so", "ScaleAndOffsetComponent", wide, "max-change=0.75")
    )
    _feed_back(cell, "m", both)
    cell.give(cell.part("m", both, cell.dim, cell.dim), "m_batchnorm")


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
