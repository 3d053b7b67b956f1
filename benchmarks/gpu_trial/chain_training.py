"""Chain training with two replicas and block momentum, on one device, with neither Ray nor settings.

python -m benchmarks.gpu_trial.chain_training --device cuda [--speech FILE] [--json FILE]
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np

from benchmarks.gpu_trial.carried_set import CarriedSet, synthetic
from components.formats.files import network_from_text
from components.network.weights import Weights
from components.steps.call import Mode
from components.training.trainer import StepSettings
from runner import schedule
from runner.data.chunks import Side
from runner.data.dataset import Dataset
from runner.pipeline.presets import PRESETS, with_output_dim
from runner.workers import averaging
from runner.workers.pool import LocalPool
from runner.workers.replica import Job, Replica, ReplicaSpec, Report
from runner.workers.scoring import Scoring, add_totals, per_frame

REPLICAS = 2
MINIBATCH_SIZE = 32
MINIBATCHES_A_JOB = 6
ROUNDS = 32
INITIAL_RATE = 0.003
HELD_OUT_SHARE = 0.1
SYNTHETIC_CHUNKS = 4000


def replica_spec(carried: CarriedSet, xconfig: str, device: str, precision: str, size: int) -> ReplicaSpec:
    utterances = carried.utterances()
    held_out = utterances[-round(HELD_OUT_SHARE * len(utterances)) :]  # copies of a recording lie together
    train = Dataset(carried, "none", carried.only(Side(held_out, False)), size, seed=0)
    valid = Dataset(carried, "none", carried.only(Side(held_out, True)), size, seed=0)
    network = network_from_text(with_output_dim(xconfig, carried.pdf_count))
    return ReplicaSpec(network, {"train": train, "probe": train, "valid": valid}, device, precision)


def run_round(pool: LocalPool, model: Weights, velocity: Weights, number: int, rounds: int) -> list[Report]:
    """As the driver does: the first round takes one replica's model, and the others average."""
    rate = schedule.learning_rate(INITIAL_RATE, INITIAL_RATE / 10, number / rounds, number == rounds - 1)
    jobs = []
    for slot in range(REPLICAS):
        first = (number * REPLICAS + slot) * MINIBATCHES_A_JOB
        jobs.append(Job(number, slot, range(first, first + MINIBATCHES_A_JOB), StepSettings(rate)))
    momentum = schedule.block_momentum(REPLICAS) if number > 1 else 0.0
    reports = pool.train(averaging.look_ahead(model, velocity, momentum), jobs)
    slots = list(range(REPLICAS if number else 1))
    averaging.advance(model, velocity, pool.accept(slots).scale(1 / len(slots)), momentum)
    return reports


def train(spec: ReplicaSpec, rounds: int = ROUNDS) -> dict:
    notices = []
    began = time.perf_counter()
    replica = Replica(spec)
    pool = LocalPool(replica, lambda notice: notices.append(notice.text))
    start_up = time.perf_counter() - began
    model = spec.network.weights.copy()
    velocity = model.copy().scale(0)
    dataset = spec.datasets["train"]
    round_frames = REPLICAS * MINIBATCHES_A_JOB * dataset.frames_per_minibatch
    objectives = []
    seconds = []
    dropped = 0
    for number in range(rounds):
        began = time.perf_counter()
        reports = run_round(pool, model, velocity, number, rounds)
        seconds.append(time.perf_counter() - began)
        objectives.append(per_frame(add_totals(report.totals for report in reports))["objective"])
        dropped += sum(report.dropped for report in reports)
        notices += [notice.text for report in reports for notice in report.notices]
    scoring = Scoring(pool, spec, 1, rounds * round_frames)
    model = scoring.calibrate(model)
    totals, _ = replica.score(model, "valid", spec.datasets["valid"].subset(1e18), Mode.TEST)
    return {
        "data": dataset.store.source,
        "backend": pool.backend,
        "precision": replica.ops.precision,
        "start_up_seconds": start_up,
        "frames_per_second": round_frames / float(np.median(seconds)),
        "train_objectives": objectives,
        "valid_objective": per_frame(totals)["objective"],
        "dropped_updates": dropped,
        "notices": notices,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", choices=("cpu", "cuda"), required=True)
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--speech", type=Path, help="from benchmarks.gpu_trial.carried_set")
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    carried = CarriedSet.load(options.speech) if options.speech else synthetic(SYNTHETIC_CHUNKS)
    xconfig = PRESETS["small"].xconfig()
    spec = replica_spec(carried, xconfig, options.device, options.precision, MINIBATCH_SIZE)
    result = json.dumps(train(spec, options.rounds))
    print(result)
    if options.json:
        options.json.write_text(result)


if __name__ == "__main__":
    main()
