"""S3 through a proxy that fails, and where its credentials come from."""

import socket

import pytest

from descant import InputError
from storage.io import retries
from storage.io.folder import LOCK_NAME
from storage.io.locations import open_folder
from tests.faulty_proxy import DENY, LOSE_REPLY, SLOW_DOWN
from tests.s3 import proxy, s3  # noqa: F401


@pytest.fixture
def folder(s3, tmp_path):  # noqa: F811
    return open_folder(s3) / tmp_path.name


@pytest.fixture
def quick_clock(monkeypatch):
    """Pauses take no time, and the clock moves on as if they did."""
    paused = []
    monkeypatch.setattr("tenacity.nap.time", type("Time", (), {"sleep": paused.append}))
    monkeypatch.setattr("tenacity.time", type("Time", (), {"monotonic": lambda: 1 + sum(paused)}))
    return paused


def test_five_minutes_are_ridden_out_and_no_more(quick_clock, caplog):
    def request(outage):
        if sum(quick_clock) < outage:
            raise retries.TransientError("503 SlowDown")
        return "done"

    assert retries.persist(lambda: request(300)) == "done"
    assert caplog.text.count("trying again") == 1
    quick_clock.clear()
    with pytest.raises(OSError, match="SlowDown"):
        retries.persist(lambda: request(3600))
    assert 300 < sum(quick_clock) < 360


@pytest.mark.parametrize("fault", [SLOW_DOWN, LOSE_REPLY])
def test_every_kind_of_request_is_repeated(folder, proxy, quick_clock, fault):  # noqa: F811
    def outage():
        left = [fault] * 4  # more than obstore's own retries
        proxy.fault = lambda method, path: left.pop() if left else None

    for action, wanted in [
        (lambda: folder.write("a", b"abc"), None),
        (lambda: folder.read("a"), b"abc"),
        (lambda: folder.range_reader().read("a", 1, 2), b"bc"),
        (lambda: folder.size("a"), 3),
        (folder.names, ["a"]),
        (lambda: folder.delete("a"), None),
    ]:
        outage()
        assert action() == wanted
    assert proxy.faults == 24 and folder.names() == []


def test_a_refusal_or_a_server_that_never_answered_is_not_waited_for(folder, proxy, quick_clock, monkeypatch):  # noqa: F811
    proxy.fault = lambda method, path: DENY
    for action in (folder.names, lambda: folder.read("a"), lambda: folder.write("a", b"")):
        with pytest.raises((OSError, InputError), match="403"):
            action()
    assert not quick_clock
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setattr(retries, "_reached", False)
        with pytest.raises(retries.UnreachableError):
            folder.read("a")
    assert sum(quick_clock) < 20


def test_a_lease_survives_lost_replies_and_an_outage_longer_than_itself(folder, proxy, monkeypatch):  # noqa: F811
    monkeypatch.setenv("DESCANT_LEASE_SECONDS", "0.6")
    losses = [None, LOSE_REPLY, None, None, None, LOSE_REPLY]  # the last is that of taking the lease
    proxy.fault = lambda method, path: (
        losses.pop() if method == "PUT" and LOCK_NAME in path and losses else None
    )
    with folder.lock():
        while losses:
            folder.write("file", b"1")
        assert proxy.faults == 2
        proxy.fail_for(1.5)
        folder.write("file", b"2")
    assert folder.read("file") == b"2" and not folder.exists(LOCK_NAME)


def test_a_write_that_is_repeated_checks_the_lease_again(folder, proxy, monkeypatch):  # noqa: F811
    monkeypatch.setenv("DESCANT_LEASE_SECONDS", "0.3")

    def refuse_and_take_the_lock(method, path):
        if method != "PUT" or not path.endswith("/file"):
            return None
        if not proxy.faults:
            folder.write(LOCK_NAME, b"another job")
        return SLOW_DOWN

    proxy.fault = refuse_and_take_the_lock
    with folder.lock(), pytest.raises(InputError, match="lost its lock"):
        folder.write("file", b"")
    assert proxy.faults and folder.read(LOCK_NAME) == b"another job"


@pytest.fixture
def no_keys(proxy, tmp_path, monkeypatch):  # noqa: F811
    """The metadata service, if it is asked, is the proxy."""
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", proxy.url)
    monkeypatch.setenv("AWS_METADATA_ENDPOINT", proxy.url)


def test_credentials_and_region_come_from_the_standard_files(folder, proxy, no_keys, tmp_path, monkeypatch):  # noqa: F811
    (tmp_path / ".aws").mkdir()
    keys = "[{0}]\naws_access_key_id = KEY-OF-{0}\naws_secret_access_key = secret\n"
    (tmp_path / ".aws/credentials").write_text(keys.format("default") + keys.format("lab"))
    (tmp_path / ".aws/config").write_text(f"[profile lab]\nregion = eu-west-2\nendpoint_url = {proxy.url}\n")
    folder.names()
    assert "Credential=KEY-OF-default/" in proxy.seen[-1][2]
    monkeypatch.setenv("AWS_PROFILE", "lab")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "")
    folder.names()
    assert "Credential=KEY-OF-lab/" in proxy.seen[-1][2] and "/eu-west-2/" in proxy.seen[-1][2]
    monkeypatch.setenv("AWS_PROFILE", "absent")
    with pytest.raises(OSError, match="absent"):
        folder.names()


def test_the_metadata_service_is_asked_unless_it_is_turned_off(folder, proxy, no_keys, monkeypatch):  # noqa: F811
    with pytest.raises(OSError, match="no AWS credentials"):
        folder.names()
    assert not proxy.seen
    monkeypatch.delenv("AWS_EC2_METADATA_DISABLED")
    proxy.fault = lambda method, path: DENY
    with pytest.raises(OSError, match="no AWS credentials"):
        folder.names()
    assert "/latest/" in proxy.seen[0][1]


@pytest.mark.parametrize("name", ["DESCANT_S3_CACHE_MB", "DESCANT_LEASE_SECONDS", "DESCANT_S3_RETRY_SECONDS"])
@pytest.mark.parametrize("value", ["2G", "nan", "inf", "-1"])
def test_a_bad_number_in_the_environment_is_named(folder, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match=f"{name} must be a number"), folder.lock():
        folder.range_reader()
