"""Every shipped source compiles with NVIDIA's own compiler, which needs no driver."""

import re
from pathlib import Path

import numpy as np
import pytest

import components
from components.backends.arguments import BFLOAT16
from components.backends.cuda.source import COMPILER_OPTIONS, CudaSource, read_source

pytestmark = pytest.mark.cuda_host

SOURCES = sorted(Path(components.__file__).parent.rglob("*.cu"))
FLOAT32 = np.dtype(np.float32)
# Each kernel is compiled for both architectures, and each variant of it for one.
VARIANTS = {"sm_80": [(FLOAT32, 1), (BFLOAT16, 4)], "sm_90": [(FLOAT32, 4), (BFLOAT16, 1)]}


def compile_for(architecture, source):
    """The assembler's report."""
    from cupy.cuda import nvrtc

    program = nvrtc.createProgram(source.text, source.name, [], [])
    options = f"-arch={architecture}", "-ftz=true", "--ptxas-options=-v", "--no-cache"  # CuPy adds -ftz
    try:
        nvrtc.compileProgram(program, (*COMPILER_OPTIONS, *options))
        assert nvrtc.getCUBIN(program)
        return nvrtc.getProgramLog(program)
    except nvrtc.NVRTCError:
        pytest.fail(nvrtc.getProgramLog(program))
    finally:
        nvrtc.destroyProgram(program)


@pytest.mark.parametrize("architecture", VARIANTS)
@pytest.mark.parametrize("path", SOURCES, ids=lambda path: path.name)
def test_compiles_with_no_warning_and_no_spilled_register(path, architecture):
    text = read_source(path)
    variants = {
        (activations if "act_t" in text else FLOAT32, pack if "Pack<" in text else 1)
        for activations, pack in VARIANTS[architecture]
    }
    for variant in variants:
        source = CudaSource(path, *variant)
        report = compile_for(architecture, source)
        assert set(re.findall(r"entry function '(\w+)'", report)) == set(source.signatures)
        assert "warning" not in report, report
        assert not re.search(r"\b[1-9]\d* bytes (spill|stack)", report), report
