import os

import pytest

from bench.tracking import client, logs
from tests.tracking.server import Server


@pytest.fixture(scope="package")
def shared_server(tmp_path_factory):
    """One server and one home folder for all tests, so that they can share a client too."""
    server, home = Server(), tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for key in [key for key in os.environ if key.startswith("WANDB_") or key.lower().endswith("_proxy")]:
            patch.delenv(key)
        patch.setenv("WANDB_BASE_URL", server.url)
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        patch.setenv("WANDB_CONFIG_DIR", str(home))
        patch.setenv("WANDB_DIR", str(home))
        patch.setenv("NETRC", str(home / "netrc"))
        patch.setenv("WANDB_API_KEY", "a" * 40)
        patch.setenv("WANDB_INIT_TIMEOUT", "3")  # some tests wait it out
        yield server
        client.close_idle()
    server.shutdown()
    server.server_close()


@pytest.fixture(autouse=True)
def server(shared_server, monkeypatch):
    """The loopback server, with a user who is logged in to it."""
    shared_server.reset()
    monkeypatch.setattr(logs, "_offline_until", 0.0)
    monkeypatch.setattr(logs, "PATIENCE_SECONDS", 120)  # for a loaded machine
    return shared_server
