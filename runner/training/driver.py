"""The rounds: hand out the model and the jobs, average what comes back, record it, and checkpoint."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from components.network.weights import Weights, dot
from components.training.saturation import saturation
from components.training.trainer import StepSettings
from runner import schedule
from runner.events import Checkpointing, Event, Listener, Notice, RoundDone, RunError
from runner.runs.checkpoint import Checkpoints, RunState
from runner.training.preparation import PreparedRun
from runner.workers import averaging
from runner.workers.pool import ReplicaPool
from runner.workers.replica import Job, ReplicaSpec, Report
from runner.workers.scoring import add_totals, per_frame

MAX_RETREATS = 4
_CANDIDATE_SPAN = 0.25  # the last share of the run, from which models are combined
_VALIDATION_FRAMES = 20_000
_TRAINING_PER_VALIDATION = 16  # frames trained for each one validated; a forward pass costs a third of a step
_MIN_VALIDATIONS = 8


class FaultLog:
    """Passes events on, and keeps the faults for the next line of metrics.jsonl."""

    def __init__(self, listener: Listener) -> None:
        self._tell = listener
        self._faults: list[dict[str, str]] = []

    def __call__(self, event: Event) -> None:
        if isinstance(event, Notice) and event.fault:
            self._faults.append({"kind": event.fault, "text": event.text})
        self._tell(event)

    def take(self) -> list[dict[str, str]]:
        faults, self._faults = self._faults, []
        return faults


class Driver:
    def __init__(
        self,
        run: PreparedRun,
        spec: ReplicaSpec,
        pool: ReplicaPool,
        checkpoints: Checkpoints,
        state: RunState,
        listener: FaultLog,
        pace: Callable[[float], float],
    ) -> None:
        self.settings, self.choices, self.placement, self.spec = (
            run.settings,
            run.choices,
            run.placement,
            spec,
        )
        self.pool, self.checkpoints, self.state, self.listener = pool, checkpoints, state, listener
        self.data, self.total, self._pace = spec.datasets["train"], run.minibatches, pace
        self.scoring, self._joining_pace = run.scoring(pool, spec), run.joining_pace
        self.dropout = schedule.DropoutSchedule.parse(run.choices.dropout_schedule)
        jobs = run.settings.recipe_job_range
        self._recipe = schedule.KaldiIterations(*jobs) if jobs else None
        components = spec.network.components
        self._trained = [
            name
            for name, component in components.items()
            if spec.rates.get(name, 1) and any(rule.rate_factor for rule in component.update_rules())
        ]

    def run(self) -> None:
        saved_at, saving_took, unreported = time.perf_counter(), 0.0, 0.0
        while self.state.position < self.total:
            record = self._round()
            # A round is recorded before its checkpoint is written, so the next one carries the cost.
            record["seconds"]["checkpoint"], unreported = unreported, 0.0
            record["faults"] = self.listener.take()
            self.listener(RoundDone(record))
            if time.perf_counter() - saved_at >= self._pace(saving_took) or self.state.position == self.total:
                began = time.perf_counter()
                self._checkpoint()
                saved_at = time.perf_counter()
                saving_took = unreported = saved_at - began

    def _checkpoint(self) -> None:
        self.listener(Checkpointing())
        self.checkpoints.save(self.state, self.placement.most, self.pool.trainer_state)

    def _workers(self, progress: float) -> int:
        """A fixed count stays fixed when workers are lost: the others run their jobs, to the same result."""
        workers = max(self.placement.least, min(self.placement.most, self.pool.ready()))
        if first := self.settings.initial_workers:
            return min(workers, schedule.ramp(first, self.placement.most, progress))
        return int(min(workers, schedule.joined(self.state.round, self._joining_pace)))

    def _jobs(self) -> tuple[list[Job], float, float]:
        """The round's jobs, its effective rate, and its block momentum."""
        settings, choices, state = self.settings, self.choices, self.state
        progress = state.position / self.total
        per_job = schedule.minibatches_a_job(choices.frames_per_round, self.data.frames_per_minibatch)
        parts = schedule.share_out(state.position, self.total, self._workers(progress), per_job)
        last = parts[-1].stop == self.total and state.round > 0
        rate = state.rate_scale * schedule.learning_rate(choices.initial_lr, choices.final_lr, progress, last)
        # Averaging divides each job's change by their number. Kaldi makes up for that with the rate,
        # and block momentum by applying each change again and again.
        momentum = 0.0 if settings.averaging == "plain" else settings.block_momentum
        momentum = schedule.block_momentum(len(parts)) if momentum is None else momentum
        boost = len(parts) * (1 - momentum)
        step = StepSettings(
            rate * boost,
            settings.max_change,
            # The weights decay by rate x l2_scale for each minibatch of the run, whatever the workers.
            l2_scale=1 / (self._recipe.jobs(progress) if self._recipe else boost),
            dropout=self.dropout.at(progress) if self.dropout else None,
            backstitch=settings.backstitch * schedule.backstitch_share(self._iterations(state.position)),
        )
        if self._is_warming_up:
            step = replace(step, max_change=step.max_change / math.sqrt(2))
        jobs = [Job(state.round, slot, part, step, self._is_warming_up) for slot, part in enumerate(parts)]
        return jobs, rate, momentum

    def _iterations(self, position: int) -> float:
        """Those of the recipe that end by this minibatch. With no recipe, the rounds that are done."""
        if not (self._recipe and (frames := self.settings.recipe_frames)):
            return self.state.round
        archives = int(self.data.store.rows.sum()) // frames + 1
        all_jobs = self.settings.epochs * self.data.chunks.passes_per_epoch * archives
        return self._recipe.done(position / self.total, all_jobs)

    @property
    def _is_warming_up(self) -> bool:
        return self.state.round == 0 and not self.settings.init

    def _train(self) -> tuple[list[Job], list[Report], list[int], float, float]:
        """Run jobs until some replica is sound. Returns the jobs, their reports, and the sound slots."""
        state = self.state
        while True:
            jobs, rate, momentum = self._jobs()
            reports = self.pool.train(averaging.look_ahead(state.model, state.velocity, momentum), jobs)
            for notice in dict.fromkeys(notice for report in reports for notice in report.notices):
                self.listener(notice)
            left_out = averaging.diverged(reports, state.objective)
            for slot, reason in left_out.items():
                self.listener(Notice(f"job {slot} of round {state.round} is left out: {reason}", "diverged"))
            if sound := [slot for slot in range(len(jobs)) if slot not in left_out]:
                return jobs, reports, sound, rate, momentum
            if state.retreats == MAX_RETREATS:
                raise RunError(f"every replica diverged in round {state.round}, even at a rate of {rate:.3g}")
            state.retreats, state.rate_scale = state.retreats + 1, state.rate_scale / 2
            state.velocity.scale(0)
            self.listener(
                Notice(
                    f"round {state.round} starts again from the last good model, at half the rate", "retreat"
                )
            )

    def _round(self) -> dict[str, Any]:
        state, began = self.state, time.perf_counter()
        jobs, everyone, slots, rate, momentum = self._train()
        if self._is_warming_up:  # replicas of a random model go their own ways, and average badly
            slots = [max(slots, key=lambda slot: averaging.objective_of(everyone[slot].totals))]
        reports = [everyone[slot] for slot in slots]
        change = self.pool.accept(slots).scale(1 / len(slots))
        averaging.advance(state.model, state.velocity, change, momentum)
        layer_changes = self._relative_changes(state.velocity)
        if self._is_warming_up:
            state.velocity.scale(0)
        self._shrink(rate, jobs)

        before, state.position = state.position, jobs[-1].minibatches.stop
        scores = per_frame(add_totals(report.totals for report in reports))
        state.objective = scores["objective"] if math.isfinite(scores["objective"]) else state.objective
        steps, frames = (
            sum(r.steps for r in reports),
            (state.position - before) * self.data.frames_per_minibatch,
        )
        record = {
            "round": state.round,
            "progress": state.position / self.total,
            "epoch": self.settings.epochs * state.position / self.total,
            "workers": len(jobs),
            "minibatches": [before, state.position],
            "frames": round(frames),
            "learning_rate": rate,
            **({} if jobs[0].step.dropout is None else {"dropout": jobs[0].step.dropout}),
            **{f"train_{name}": value for name, value in scores.items()},
            "drift": averaging.drift(reports, change),
            "dropped_minibatches": sum(report.dropped for report in everyone),
            "max_change_overall": sum(report.overall_hits for report in reports) / steps,
            "max_change": {
                n: sum(r.max_change_hits[n] for r in reports) / steps for n in reports[0].max_change_hits
            },
            "layer_change": layer_changes,
        }
        if self._crossed_candidate(before):
            self.checkpoints.save_candidate(state.round, state.model)
            state.candidates.append(state.round)
        trained_at = time.perf_counter()
        if self._is_validation_due(before):
            scores = self.scoring.validate(state.model, _VALIDATION_FRAMES)
            record.update({f"valid_{name}": value for name, value in scores.items()})
        state.round += 1
        return {**record, **_timing(everyone, frames, began, trained_at)}

    def _relative_changes(self, change: Weights) -> dict[str, float]:
        changes = {}
        for name in self._trained:
            span = self.spec.network.parameter_span(name)
            moved, size = (
                dot(each.parameters[span], each.parameters[span]) for each in (change, self.state.model)
            )
            changes[name] = float(f"{math.sqrt(moved / size) if size else 0:.4g}")
        return changes

    def _is_saturated(self) -> bool:
        if self.settings.shrink_value == 1:
            return False
        return saturation(self.spec.network, self.state.model) > self.settings.shrink_threshold

    def _shrink(self, rate: float, jobs: Sequence[Job]) -> None:
        fixed = self.settings.shrink_value if self._is_saturated() else 1.0
        if not self.settings.proportional_shrink and fixed == 1:
            return
        width, iterations = float(len(jobs)), 1.0
        if self._recipe and self.settings.recipe_frames:
            start, stop = self.state.position, jobs[-1].minibatches.stop
            width, iterations = (
                self._recipe.jobs(start / self.total),
                self._iterations(stop) - self._iterations(start),
            )
        factor = min(fixed, max(0.5, 1 - self.settings.proportional_shrink * rate * width)) ** iterations
        for name in self._trained:
            self.state.model.parameters[self.spec.network.parameter_span(name)] *= factor

    def _crossed_candidate(self, before: int) -> bool:
        """Candidates are evenly spread over the end of the run, however short the rounds are."""
        spacing = _CANDIDATE_SPAN * self.total / self.settings.combine
        marks_left = [
            math.ceil((self.total - position) / spacing) for position in (before, self.state.position)
        ]
        return 0 < marks_left[1] < min(marks_left[0], self.settings.combine)

    def _is_validation_due(self, before: int) -> bool:
        if "valid" not in self.spec.datasets:
            return False
        valid = self.spec.datasets["valid"]
        cost = len(valid.subset(_VALIDATION_FRAMES)) * valid.frames_per_minibatch
        spacing = min(
            _TRAINING_PER_VALIDATION * cost / self.data.frames_per_minibatch, self.total / _MIN_VALIDATIONS
        )
        return self.state.position == self.total or self.state.position // spacing > before // spacing


def _timing(reports: Sequence[Report], frames: float, began: float, trained_at: float) -> dict[str, Any]:
    """The slowest job sets a round's length. What it does not account for is synchronisation."""
    now = time.perf_counter()
    slowest = max(reports, key=lambda report: report.data_seconds + report.step_seconds)
    seconds = {
        "data": slowest.data_seconds,
        "step": slowest.step_seconds,
        "sync": max(0.0, trained_at - began - slowest.data_seconds - slowest.step_seconds),
        "validation": now - trained_at,
    }
    return {"time": time.time(), "frames_per_second": frames / (now - began), "seconds": seconds}
