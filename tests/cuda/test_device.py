"""The order of the driver calls that the emulator stands in for, with CuPy's classes replaced by spies."""

import weakref
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from components.backends.cuda.cublas import Cublas
from components.backends.cuda.device import Device
from tests.cuda.harness.fake_cublas import FakeCublas

pytestmark = pytest.mark.cuda_host


@pytest.fixture
def cuda(monkeypatch):
    """A spy has only the attributes of the real class, so a misspelt one fails."""
    import cupy

    names = [name.removeprefix("cudaDevAttr") for name in vars(cupy.cuda.runtime) if "DevAttr" in name]
    facts = SimpleNamespace(attributes=dict.fromkeys(names, 1), compute_capability="90")
    stream, event = cupy.cuda.Stream, cupy.cuda.Event
    spies = {
        "Device": lambda: facts,
        "Stream": mock.Mock(return_value=mock.MagicMock(stream, ptr=7)),
        "get_current_stream": mock.Mock(return_value=mock.Mock(stream, ptr=0)),
        "Event": lambda block, disable_timing: mock.Mock(event, done=False),
    }
    spies["Stream"].return_value.__exit__.return_value = False
    for name, spy in spies.items():
        monkeypatch.setattr(cupy.cuda, name, spy)
    return cupy.cuda


@pytest.mark.parametrize("fails", [False, True])
def test_cublas_follows_a_capture_there_and_back(cuda, fails):
    device, library, stream, seen = Device(), FakeCublas(), cuda.Stream(), []
    device.cublas = Cublas(library, None, lambda workspace: 256)

    def launch():
        seen.append(
            (library.stream, library.workspace, stream.begin_capture.called, stream.end_capture.called)
        )
        if fails:
            raise RuntimeError("refused")

    if fails:
        with pytest.raises(RuntimeError):
            device.capture([launch])
    else:
        assert device.capture([launch]) is stream.end_capture.return_value.launch
    assert seen == [(7, 256, True, False)]
    assert stream.end_capture.called and (library.stream, library.workspace) == (0, 256)


def test_pinned_memory_is_held_until_its_copy_is_done(cuda):
    device, target, held = Device(), SimpleNamespace(data=mock.Mock(cuda.MemoryPointer)), []

    def copy():
        pinned = np.zeros(8, np.uint8)
        held.append(weakref.ref(pinned))
        event = mock.Mock(done=False)
        with mock.patch.object(cuda, "Event", return_value=event):
            device.copy_in(target, pinned)
        return event

    events = [copy() for _ in range(64)]
    assert all(each() is not None for each in held) and not any(each.synchronize.called for each in events)
    copy()  # the host is now too far ahead
    assert events[0].synchronize.called and held[0]() is None and held[1]() is not None
    events[1].done = events[2].done = True
    copy()
    assert [each() is None for each in held[1:4]] == [True, True, False]
