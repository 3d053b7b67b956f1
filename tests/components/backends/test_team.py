"""The threads that share an operation."""

import threading

import numpy as np
import pytest

from components.backends.cpu import CpuBackend
from components.backends.cpu.products.processor import Unit, bf16_units
from components.backends.cpu.team import Team
from components.checks.step import random_minibatch, tdnnf
from tests.components import support


def test_parts_run_at_the_same_time():
    meeting = threading.Barrier(3, timeout=60)
    Team(3).run([meeting.wait] * 3)
    assert not meeting.broken


def test_the_caller_does_not_wait_for_a_helper_that_never_begins():
    team, begun, over, done = Team(2), threading.Barrier(3, timeout=60), threading.Event(), []
    other = threading.Thread(target=team.run, args=([lambda: (begun.wait(), over.wait(60))] * 2,))
    other.start()
    begun.wait()
    team.run([lambda: done.append(threading.get_ident())] * 2)
    over.set()
    other.join()
    assert done == [threading.get_ident()] * 2


def test_an_idle_team_goes_to_sleep():
    team = Team(2)
    team.run([threading.Barrier(2, timeout=60).wait] * 2)
    assert team._helpers.submit(lambda: "free").result(timeout=60) == "free"  # noqa: SLF001


def test_an_error_in_a_helper_reaches_the_caller():
    meeting, caller = threading.Barrier(2, timeout=60), threading.get_ident()
    with pytest.raises(ZeroDivisionError):
        Team(2).run([lambda: (meeting.wait(), 1 / (threading.get_ident() == caller))] * 2)


@pytest.mark.parametrize(("work", "parts"), [(1e6, 1), (1e8, 5), (1e12, 8)])
def test_only_work_that_repays_a_thread_gets_one(work, parts):
    shares = Team(8).share_out(1000, 48, work)
    assert len(shares) == parts and [row for own in shares for row in range(1000)[own]] == list(range(1000))
    assert not any(own.start % 48 for own in shares)


@pytest.mark.parametrize("unit", [Unit.FLOATS, *bf16_units()])
def test_any_number_of_threads_gives_one_result(unit):
    network = tdnnf(512, 64, 2, 100)
    batches = [random_minibatch(network, 24, 70)] * 3
    one, three = (support.change(support.train(network, batches, CpuBackend(n, unit))) for n in (1, 3))
    assert one.any() and np.array_equal(one, three)
