"""The compression job's batches as Ray tasks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from runner.cluster import connect
from runner.compress import Pool, write_batch
from storage.errors import InputError
from storage.ingest.batches import Batch, Encoding, Receipt, check_visible

RETRIES = 5


def _task(batch: Batch, encoding: Encoding, fingerprint: str) -> Receipt | InputError:
    """Bad input is returned and not raised: trying again cannot mend it."""
    try:
        check_visible(batch, encoding)
        return write_batch(batch, encoding, fingerprint)
    except InputError as error:
        if isinstance(error.__cause__, OSError):  # A disk or S3 that failed may work the next time.
            raise
        return error


@contextmanager
def ray_tasks(address: str, workers: int | None) -> Iterator[Pool]:
    with connect(address):
        import ray

        remote = ray.remote(num_cpus=1, max_retries=RETRIES, retry_exceptions=True)(_task)
        running: set[Any] = set()

        def submit(*task: Any) -> Callable[[], Receipt]:
            running.add(reference := remote.remote(*task))

            def result() -> Receipt:
                try:
                    outcome = ray.get(reference)
                except ray.exceptions.RayError as error:
                    why = getattr(error, "cause", error)
                    raise InputError(f"a task failed {RETRIES + 1} times: {why}") from None
                running.remove(reference)
                if isinstance(outcome, InputError):
                    raise outcome
                return outcome

            return result

        try:
            # More tasks than CPUs keeps the cluster busy, and lets one that scales itself grow.
            yield Pool(submit, workers or 2 * int(ray.cluster_resources().get("CPU", 0)) + 2)
        finally:
            # No task may write after the store's lock is released.
            for reference in running:
                ray.cancel(reference)
            if running:
                ray.wait(list(running), num_returns=len(running), timeout=60)
