"""How much of this machine a process may use."""

import os


def local_cores() -> int:
    """How many cores this process may use, within its affinity and its cgroup's quota."""
    from loky import cpu_count

    return cpu_count()


def local_threads(workers: int = 1) -> int:
    """How many threads each of `workers` gets: its share of the cores, up to OMP_NUM_THREADS."""
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    share = max(1, local_cores() // workers)
    return min(share, int(asked) or share) if asked.isdecimal() else share
