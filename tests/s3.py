"""A local S3 server. Import the fixture into a test module: `from tests.s3 import s3  # noqa: F401`."""

import logging
import os
import urllib.request
import uuid

import pytest

from tests.faulty_proxy import faulty_proxy


@pytest.fixture(scope="session")
def s3():
    """The URL of an empty bucket. The environment, which child processes inherit, points at its server."""
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    # Each module that imports this fixture gets its own instance, so they share the first one's server.
    shared = os.environ.get("DESCANT_TEST_S3")
    server = None if shared else ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    with pytest.MonkeyPatch.context() as patch:
        if server:
            server.start()
            shared = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
            for name in [name for name in os.environ if name.startswith("AWS_")]:
                patch.delenv(name)
            for name, value in {
                "DESCANT_TEST_S3": shared,
                "DESCANT_LEASE_SECONDS": "2",
                "AWS_ENDPOINT_URL": shared,
                "AWS_ACCESS_KEY_ID": "test",
                "AWS_SECRET_ACCESS_KEY": "test",
                "AWS_REGION": "us-east-1",
                "AWS_EC2_METADATA_DISABLED": "true",
                "NO_PROXY": "127.0.0.1",
                "no_proxy": "127.0.0.1",
            }.items():
                patch.setenv(name, value)
        bucket = f"bucket-{uuid.uuid4().hex[:8]}"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        direct.open(urllib.request.Request(f"{shared}/{bucket}", method="PUT")).close()
        yield f"s3://{bucket}"
    if server:
        server.stop()


@pytest.fixture
def proxy(s3, monkeypatch):
    """Stands between Descant and the server."""
    with faulty_proxy(os.environ["DESCANT_TEST_S3"]) as running:
        monkeypatch.setenv("AWS_ENDPOINT_URL", running.url)
        yield running
