"""Finding and opening a GPU, with advice where its libraries are missing."""

import ctypes
import importlib.util
import logging
import os
import sys
import tempfile
from typing import TYPE_CHECKING

from storage.errors import InputError

if TYPE_CHECKING:
    from components.backends.cuda.device import Device


def ask_driver() -> tuple[int, int]:
    """The visible GPUs, and the driver's major version of CUDA. This needs no CuPy, and makes no context."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0, 0
    count, version = ctypes.c_int(), ctypes.c_int()
    if driver.cuInit(0) == 0:
        driver.cuDeviceGetCount(ctypes.byref(count))
        driver.cuDriverGetVersion(ctypes.byref(version))
    return count.value, version.value // 1000


def _remedy(cuda: int) -> str:
    if cuda < 12:
        return "update the NVIDIA driver to one for CUDA 12 or later, and install descant[cuda12]"
    return f"install the extra for this driver, and no other CuPy: pip install 'descant[cuda{min(cuda, 13)}]'"


def _has_libraries() -> bool:
    return all(importlib.util.find_spec(name) for name in ("cupy", "ml_dtypes"))


def gpu_count() -> int:
    """The GPUs that this process can use."""
    count, cuda = ask_driver()
    if count and not _has_libraries():
        logging.getLogger(__name__).warning("WARNING: this machine's GPU is unused; %s", _remedy(cuda))
        return 0
    return count


def _find_kernel_cache() -> None:
    """CuPy cannot be imported unless it can make its cache, which is in the home folder by default."""
    if "CUPY_CACHE_DIR" not in os.environ and not os.access(os.path.expanduser("~"), os.W_OK):  # noqa: PTH111
        os.environ["CUPY_CACHE_DIR"] = tempfile.mkdtemp(prefix="descant-kernels-")


def open_device() -> "Device":
    count, cuda = ask_driver()
    if not count:
        raise InputError(
            "--device cuda needs an NVIDIA GPU with its driver, and this process sees none"
            " (it also needs the extra descant[cuda12] or descant[cuda13])"
        )
    if not _has_libraries():
        raise InputError(f"--device cuda needs CuPy; {_remedy(cuda)}")
    from components.backends.cuda.device import Device

    _find_kernel_cache()
    try:
        return Device()
    except (ImportError, RuntimeError) as error:
        raise InputError(f"CuPy cannot use the GPU ({str(error).strip()}); {_remedy(cuda)}") from error
