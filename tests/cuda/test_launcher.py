"""Compiling a source, launching its kernels, and replaying them as graphs."""

import numpy as np
import pytest

from components.backends.cuda import CudaBackend
from tests.cuda.harness.emulator import HostDevice

pytestmark = pytest.mark.cuda_host

SOURCE = """
extern "C" __global__ void add_up(const float* values, int size, float* single, double* twice) {
  extern __shared__ float mirrored[];
  int index = blockIdx.x * blockDim.x + threadIdx.x;
  mirrored[blockDim.x - 1 - threadIdx.x] = index < size ? values[index] : 0.f;
  __syncthreads();
  float sum = block_sum(mirrored[threadIdx.x]);
  if (threadIdx.x == 0) atomicAdd(single, sum), atomicAdd(twice, (double)sum);
}

extern "C" __global__ void scale(act_t* values, float factor) {
  put(values[threadIdx.x], factor * widen(values[threadIdx.x]));
}

extern "C" __global__ void diverge(int limit) {
  if (threadIdx.x < limit) __syncthreads();
}
"""


@pytest.fixture
def source(tmp_path):
    (tmp_path / "example.cu").write_text(SOURCE)
    return tmp_path / "example.cu"


def test_a_kernel_uses_shared_memory_shuffles_and_atomics(emulated, source):
    values = emulated.to_device(np.arange(300, dtype=np.float32))
    sums = emulated.zeros((1,)), emulated.zeros((1,), np.float64)
    emulated.kernels(source).launch("add_up", (3,), (128,), values, 300, *sums, shared_bytes=512)
    assert [emulated.to_host(total)[0] for total in sums] == [44850, 44850]


def test_arguments_must_match_the_signature(emulated, source):
    kernels, values = emulated.kernels(source), emulated.zeros((4,))
    with pytest.raises(TypeError, match="not an array of float64"):
        kernels.launch("scale", (1,), (4,), emulated.zeros((4,), np.float64), 2)
    with pytest.raises(TypeError, match="takes 2 arguments"):
        kernels.launch("scale", (1,), (4,), values)
    with pytest.raises(TypeError, match="integer"):
        kernels.launch("diverge", (1,), (4,), 1.5)


def test_a_divergent_barrier_is_reported(emulated, source):
    with pytest.raises(RuntimeError, match="disagree about a barrier"):
        emulated.kernels(source).launch("diverge", (1,), (64,), 40)


def mixed_program(ops, source):
    values = ops.to_device(np.ones(4, np.float32))
    with ops.record() as program:
        for _ in range(2):
            ops.kernels(source).launch("scale", (1,), (4,), values, 2)
            ops.kernels(source).launch("scale", (1,), (4,), values, 0.25)
            ops.emit(ops.xp.add, values, 3, values)
    return program, values


def test_array_code_runs_between_the_graphs_of_a_program(source):
    ops = CudaBackend(HostDevice(numpy=True), "fp32")
    program, values = mixed_program(ops, source)
    expected = 1
    for graphs_run in (0, 2, 4):
        program.run()
        expected = (expected / 2 + 3) / 2 + 3
        assert values.tolist() == [expected] * 4 and ops.device.graphs_run == graphs_run


def test_a_failed_capture_is_announced_once_and_loses_no_work(source, caplog):
    def refuse(launches):
        raise RuntimeError("operation not permitted when stream is capturing")

    ops = CudaBackend(HostDevice(numpy=True), "fp32")
    ops.device.capture = refuse
    program, values = mixed_program(ops, source)
    for _ in range(3):
        program.run()
    assert values.tolist() == [6 - 5 / 4**3] * 4
    assert ops.name == "cuda-tuned" and len(ops.notices) == 1 and "not permitted" in caplog.text
