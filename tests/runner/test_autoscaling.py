"""A bare head whose nodes come from Ray's fake autoscaler, in both of its versions."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from runner.features.compress import compress
from tests.cluster import Cluster
from tests.s3 import proxy, s3  # noqa: F401
from tests.training import faults, flags, metrics

HEAD_ID = "f" * 51 + "00000"
# Version 2 looks for a file of defaults that Ray's wheel leaves out.
_NO_DEFAULTS = """
import sys
if any(word.endswith("v2/monitor.py") for word in sys.orig_argv):
    from ray.autoscaler._private import util
    util._get_default_config = lambda provider: {}
"""
_UNUSED_LISTS = (
    *("initialization_commands", "setup_commands", "head_setup_commands", "worker_setup_commands"),
    *("head_start_ray_commands", "worker_start_ray_commands", "cluster_synced_files"),
)


@contextmanager
def bare_head(version, resources):
    """Ray's own helper for this is no use, since it ends every Ray on the machine."""
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as home:
        cluster = Cluster(Path(home))
        worker = {**resources, "object_store_memory": 100_000_000}
        config = {
            "cluster_name": "fake",
            "max_workers": 1,
            "idle_timeout_minutes": 5,
            "provider": {
                "type": "fake_multinode",
                "gcs_address": cluster.address,
                "head_node_id": HEAD_ID,
                **dict.fromkeys(
                    ("use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"), True
                ),
                "launch_multiple": version == 2,
            },
            "head_node_type": "ray.head.default",
            "available_node_types": {
                "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
                "worker": {"resources": worker, "node_config": {}, "min_workers": 0, "max_workers": 1},
            },
            **{name: [] for name in _UNUSED_LISTS},
            **{name: {} for name in ("auth", "docker", "file_mounts")},
        }
        Path(home, "config.json").write_text(json.dumps(config))
        client_env = dict(cluster.env)
        cluster.env |= {"RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
        cluster.env |= {"RAY_enable_autoscaler_v2": str(version - 1)}
        if version == 2:
            Path(home, "sitecustomize.py").write_text(_NO_DEFAULTS)
            cluster.env |= {"PYTHONPATH": home}
            cluster.env |= {"RAY_CLOUD_INSTANCE_ID": HEAD_ID, "RAY_OVERRIDE_NODE_ID_FOR_TESTING": HEAD_ID}
        options = f"--port={cluster.port}", f"--temp-dir={home}", f"--autoscaling-config={home}/config.json"
        with cluster.node("--head", "--num-cpus=0", "--include-dashboard=false", *options):
            cluster.env = client_env
            yield cluster


def test_workers_start_from_a_bare_head_and_outlast_an_outage(tiny, tmp_path, s3, proxy, monkeypatch):  # noqa: F811
    monkeypatch.setenv("DESCANT_S3_CACHE_MB", "0")
    compress(tiny["valid"], store := f"{s3}/features")
    data = {"train": store, "train_targets": tiny["valid-targets"], "valid": None, "valid_targets": None}
    settings = flags(tiny, out=tmp_path, workers="2-4", epochs=4, **data)
    proxy.fail_for(4, once=lambda: metrics(tmp_path))  # after the first round, only workers read from it
    with bare_head(1, {"CPU": 2}) as cluster, cluster.train(*settings) as driver:
        assert driver.wait(200) == 0
    assert proxy.faults > 3 and not faults(tmp_path)
    assert {record["workers"] for record in metrics(tmp_path)} == {2}


def test_gpus_that_are_still_to_come_are_preferred_to_the_cpu():
    """The node only declares its GPU, so no replica is started."""
    script = """
import sys
from runner.cluster.placement import Demand, place
from runner.sections import WorkerSettings
for values in ({"device": "cuda"}, {"workers": "1-4"}):
    with place(WorkerSettings.parse({"address": sys.argv[1], **values}), lambda event: None) as placer:
        placed = placer(Demand())
        print("placed", placed.device, placed.least, placed.most, file=sys.stderr)
"""
    with bare_head(2, {"CPU": 2, "GPU": 1}) as cluster:
        command, env = [sys.executable, "-c", script, cluster.address], {**os.environ, **cluster.env}
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
    assert [line for line in done.stderr.splitlines() if line.startswith("placed")] == [
        "placed cuda 1 1",
        "placed cuda 1 4",
    ], done.stderr
