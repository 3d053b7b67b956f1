"""Finding and opening a GPU, with advice where its libraries are missing."""

import ctypes
import importlib.metadata
import importlib.util
import logging
import os
import sys
import tempfile
from typing import TYPE_CHECKING, Any, NamedTuple

from storage.errors import InputError

if TYPE_CHECKING:
    from components.backends.cuda.device import Device


# Attributes of a device, from cuda.h.
_CAPABILITY_MAJOR = 75
_CAPABILITY_MINOR = 76
_OLDEST_IN_CUDA_13 = 75
_OLDEST_WITH_BF16 = 80  # and with TF32


class Driver(NamedTuple):
    """What the NVIDIA driver reports. All is zero if there is none."""

    gpus: int = 0  # that are visible
    cuda: int = 0  # its major version
    capability: int = 0  # the lowest of the GPUs', such as 86


def ask_driver() -> Driver:
    """Query the NVIDIA driver. This needs no CuPy, and makes no context."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return Driver()
    if driver.cuInit(0):
        return Driver()

    def ask(function: Any, *arguments: int) -> int:
        answer = ctypes.c_int()
        function(ctypes.byref(answer), *arguments)
        return answer.value

    def capability(index: int) -> int:
        device = ask(driver.cuDeviceGet, index)
        major = ask(driver.cuDeviceGetAttribute, _CAPABILITY_MAJOR, device)
        minor = ask(driver.cuDeviceGetAttribute, _CAPABILITY_MINOR, device)
        return 10 * major + minor

    gpus = ask(driver.cuDeviceGetCount)
    return Driver(
        gpus=gpus,
        cuda=ask(driver.cuDriverGetVersion) // 1000,
        capability=min(map(capability, range(gpus)), default=0),
    )


def _remedy(driver: Driver) -> str:
    """Return advice on what to install for this driver and GPU."""
    if driver.cuda < 12:
        return "update the NVIDIA driver to one for CUDA 12 or later, and install descant[cuda12]"
    series = 13 if driver.cuda >= 13 and driver.capability >= _OLDEST_IN_CUDA_13 else 12
    return (
        f"install the extra for this GPU and driver, and no other CuPy: pip install 'descant[cuda{series}]'"
    )


def _missing_support(driver: Driver) -> str | None:
    """Return what keeps this installation from using the GPUs, or None if nothing does."""
    if not importlib.util.find_spec("cupy"):
        return "CuPy is missing"
    if any(importlib.metadata.distributions(name="cupy-cuda13x")) and (
        driver.cuda < 13 or driver.capability < _OLDEST_IN_CUDA_13
    ):
        return f"CuPy is built for CUDA 13, and this is sm_{driver.capability} with CUDA {driver.cuda}"
    from cuda.pathfinder import load_nvidia_dynamic_lib

    for library in ("nvrtc", "cublas"):
        try:
            load_nvidia_dynamic_lib(library)
        except RuntimeError:
            return f"the library {library} is missing"
    return None


def gpu_count() -> int:
    """Return the number of GPUs that this process can use. It warns of any that it sees but cannot use."""
    driver = ask_driver()
    if driver.gpus and (missing := _missing_support(driver)):
        logging.getLogger(__name__).warning(
            "WARNING: this machine's GPU is unused, since %s; %s", missing, _remedy(driver)
        )
        return 0
    return driver.gpus


def precision_on(capability: int, precision: str) -> str:
    """Return the precision that a card of this capability is to multiply in, given the one asked for.

    TF32 only allows rounding, so a card without it takes float32. Asking for bf16 there is an error.
    """
    if capability >= _OLDEST_WITH_BF16:
        return "bf16" if precision == "auto" else precision
    if precision == "bf16":
        raise InputError(
            f"--precision bf16 needs sm_{_OLDEST_WITH_BF16} or later, and this GPU is"
            f" sm_{capability}; use fp32 or auto"
        )
    return "fp32"


def _find_kernel_cache() -> None:
    """Point CuPy's cache at a temporary folder if the home folder is read-only.

    CuPy cannot be imported unless it can make its cache.
    """
    if "CUPY_CACHE_DIR" not in os.environ and not os.access(os.path.expanduser("~"), os.W_OK):  # noqa: PTH111
        os.environ["CUPY_CACHE_DIR"] = tempfile.mkdtemp(prefix="descant-kernels-")


def open_device() -> "Device":
    """Open the current GPU, or raise an InputError that says what to install."""
    driver = ask_driver()
    if not driver.gpus:
        raise InputError(
            "--device cuda needs an NVIDIA GPU with its driver, and this process sees none"
            " (it also needs the extra descant[cuda12] or descant[cuda13])"
        )
    if missing := _missing_support(driver):
        raise InputError(f"--device cuda cannot be used, since {missing}; {_remedy(driver)}")
    from components.backends.cuda.device import Device

    _find_kernel_cache()
    try:
        return Device()
    except (ImportError, RuntimeError) as error:
        raise InputError(f"CuPy cannot use the GPU ({str(error).strip()}); {_remedy(driver)}") from error
