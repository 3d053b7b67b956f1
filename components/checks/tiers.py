"""The check at start-up, which picks the highest tier that is right on this GPU."""

import gc
import os

import numpy as np

from components.backends.cuda import CudaBackend
from components.backends.cuda.device import Device
from components.backends.cuda.launcher import ArrayTier
from components.backends.reference import Backend
from components.checks import operations, updates
from components.checks.agreement import compare
from components.checks.step import Outcome, compare_steps, take_step, tdnnf
from components.network.network import Network
from storage.errors import InputError

TIERS = ("graphs", "tuned", "reference")
LIMIT_VARIABLE = "DESCANT_CUDA_TIER"

_SHAPE = (6, 5, 132)


def choose_tier(device: Device, precision: str, network: Network | None) -> Backend:
    """Return the highest tier that passes its check, up to any limit that DESCANT_CUDA_TIER sets."""
    highest = os.environ.get(LIMIT_VARIABLE) or TIERS[0]
    if highest not in TIERS:
        raise InputError(f"{LIMIT_VARIABLE} must be one of {', '.join(TIERS)}, not {highest!r}")
    lowest = ArrayTier(device)
    if highest == "reference":
        chosen: Backend = lowest
    else:
        chosen = _checked(lowest, precision, network, allow_graphs=highest == "graphs")
    gc.collect()  # the check's plans refer to each other
    device.release_unused()
    return chosen


def _checked(lowest: ArrayTier, precision: str, network: Network | None, allow_graphs: bool) -> Backend:
    """Return the first tuned tier that agrees with the reference, or else `lowest`, warning of each fault."""
    device = lowest.device
    network, expected, lowest_works = _expectation(lowest, network)
    for graphs in (True, False) if allow_graphs else (False,):
        try:
            fault = _fault(device, graphs, precision, network, expected)
        except InputError:
            raise
        except Exception as error:  # whatever the cause, the tier below may be free of it
            fault = f"{type(error).__name__}: {error}"
        if not fault:
            with lowest.active():
                ops = CudaBackend(device, precision, graphs)
            ops.notices = lowest.notices
            return ops
        _require_context(device, fault)
        if graphs:
            failed = "CUDA graphs"
            below = "the tuned kernels without graphs"
        else:
            failed = "the tuned CUDA kernels"
            below = "the reference operations in float32, which are much slower"
        lowest.warn(f"{failed} failed the start-up check ({fault}); falling back to {below}")
    if not lowest_works:
        raise InputError("no tier works on this GPU; `descant doctor` tells more")
    return lowest


def _expectation(lowest: ArrayTier, network: Network | None) -> tuple[Network, Outcome, bool]:
    """Return the network to check on, the reference's step of it, and whether the GPU could take that."""
    try:
        return *_reference_step(lowest, network), True
    except InputError:
        raise
    except Exception as error:
        fault = f"{type(error).__name__}: {error}"
    _require_context(lowest.device, fault)
    lowest.warn(f"the reference operations failed on the GPU ({fault}); checking against the host instead")
    return *_reference_step(Backend(), network), False


def _reference_step(ops: Backend, network: Network | None) -> tuple[Network, Outcome]:
    """Return the network to check on, and its step.

    A small network stands in for one that cross-entropy on random features cannot train.
    """
    if network and "output" in network.nodes:
        try:
            outcome = take_step(ops, network)
            if np.isfinite(outcome.gradient).all():
                return network, outcome
        except InputError:
            pass  # if it concerns the real job too, that will report it in its own terms
    network = tdnnf(dim=96, bottleneck=32, layers=1, outputs=50)
    return network, take_step(ops, network)


def _fault(device: Device, graphs: bool, precision: str, network: Network, expected: Outcome) -> str | None:
    """Return how a tuned tier disagrees with the reference, or None if it agrees."""
    # A step in reduced precision can only be judged loosely. So the step is also judged in float32, and the
    # operations one by one in that precision.
    for step_precision in dict.fromkeys(("fp32", precision)):
        ops = CudaBackend(device, step_precision, graphs)
        ops.must_capture = True
        agreement = compare_steps(take_step(ops, network), expected, step_precision)
        if not agreement.holds:
            return f"in {step_precision}, {agreement}"
    for case in (*operations.CASES, *updates.CASES):
        agreement = compare(case, ops, [_SHAPE], precision)
        if not agreement.holds:
            return f"in {precision}, {agreement}"
    return None


def _require_context(device: Device, fault: str) -> None:
    """Raise an InputError if a fault has left the GPU unusable.

    After one such as an illegal address, CUDA refuses all further work from this process.
    """
    try:
        device.synchronize()
    except RuntimeError as error:
        raise InputError(
            f"the start-up check left the GPU unusable by this process ({fault});"
            f" set {LIMIT_VARIABLE} to tuned, or else to reference, and run again"
        ) from error
