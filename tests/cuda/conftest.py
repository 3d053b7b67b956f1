import pytest

from components.backends.cuda import CudaBackend
from tests.cuda.harness.emulator import HostDevice, guard_scratch


@pytest.fixture(params=["forward", "reverse"])
def host_device(request):
    """The emulated GPU, once for each order of threads."""
    return HostDevice(reverse=request.param == "reverse")


@pytest.fixture
def emulated(host_device):
    """The tuned backend on the emulated GPU, in float32."""
    return guard_scratch(CudaBackend(host_device, "fp32"))
