"""How much of this machine a process may use."""

import os


def local_cores() -> int:
    """Within its affinity and its cgroup's quota."""
    from loky import cpu_count

    return cpu_count()


def local_threads(workers: int = 1) -> int:
    """For each of so many workers on this machine."""
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    share = max(1, local_cores() // workers)
    return min(share, int(asked) or share) if asked.isdecimal() else share
