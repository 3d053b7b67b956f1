"""Running out of a device's memory, and then doing as the message says."""

import gc
import re

import pytest

from components.checks.step import random_minibatch
from storage.errors import InputError
from tests.components import support


def train_as_advised(network, open_backend, room):
    """`room` is the bytes that the pool may grow by. Returns the trainer of the smaller minibatch."""
    pool = open_backend().xp.get_default_memory_pool()
    gc.collect()
    pool.free_all_blocks()
    pool.set_limit(pool.total_bytes() + room)
    try:
        with pytest.raises(InputError, match="would fit") as raised:
            support.train(network, [random_minibatch(network, 512, 150)], open_backend())
        size = int(re.search(r"--minibatch-size (\d+)", str(raised.value))[1])
        del raised  # its traceback holds the executor
        gc.collect()
        return support.train(network, [random_minibatch(network, size, 150)], open_backend())
    finally:
        pool.set_limit(0)
