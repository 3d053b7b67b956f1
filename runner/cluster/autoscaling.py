"""Whether a cluster adds nodes on demand, and whether they have GPUs. Ray tells neither directly."""

import json
import time
from typing import NamedTuple

from runner.events import Listener, RunError, StageStarted

_FIRST_REPORT_SECONDS = 10.0
_REACTION_SECONDS = 16.0  # an autoscaler looks at the demand every five seconds
_POLL_SECONDS = 0.25


class _Report(NamedTuple):
    can_grow: bool
    is_growing: bool


def _report() -> _Report | None:
    """The autoscaler's state, from either version of it, or None before its first report.

    A cluster of fixed size runs an autoscaler too, which only reports.
    """
    import ray
    from ray.autoscaler.v2.sdk import get_cluster_status
    from ray.experimental import internal_kv

    if text := internal_kv._internal_kv_get("__autoscaling_status"):  # noqa: SLF001
        if not (report := json.loads(text).get("autoscaler_report")):
            return None
        kinds = [*report["active_nodes"], *(report.get("idle_nodes") or ())]
        if not kinds:
            return None
        is_managed = any(not kind.startswith("node_") for kind in kinds)
        return _Report(is_managed, bool(report["pending_nodes"] or report["pending_launches"]))
    if ray.util.client.ray.is_connected():  # at ray://, where version 2 cannot be asked
        return _Report(can_grow=False, is_growing=False)
    status = get_cluster_status(ray.get_runtime_context().gcs_address)
    if str(status.stats.autoscaler_version) == "0":
        return None
    is_managed = any(node.instance_id for node in (*status.active_nodes, *status.idle_nodes))
    return _Report(is_managed, bool(status.pending_nodes or status.pending_launches))


def can_grow() -> bool:
    """Whether an autoscaler manages the cluster's nodes. It may wait some seconds for a first report."""
    deadline = time.monotonic() + _FIRST_REPORT_SECONDS
    while not (report := _report()) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    return bool(report and report.can_grow)


def request_gpu(patience: float, listener: Listener) -> bool:
    """Ask for one GPU, and wait until the cluster has it. Returns False if no node is started for it."""
    import ray

    listener(StageStarted("asking the autoscaler for a GPU (--device cpu or cuda skips this)"))
    request = ray.util.placement_group([{"GPU": 1}])
    began = time.monotonic()
    last_growth = began
    try:
        while not ray.cluster_resources().get("GPU"):
            if (report := _report()) and report.is_growing:
                last_growth = time.monotonic()
            if time.monotonic() - last_growth > _REACTION_SECONDS:
                return False
            if time.monotonic() - began > patience:
                raise RunError(
                    f"after {patience:g} s the cluster's new nodes had not started (see --worker-wait)"
                )
            time.sleep(_POLL_SECONDS)
        return True
    finally:
        ray.util.remove_placement_group(request)
