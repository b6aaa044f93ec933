import itertools
import threading
from contextlib import ExitStack, contextmanager

import pytest

from malkin_server import serving
from malkin_server.runtime.home import ServerHome
from tests.support.consortium import Consortium
from tests.support.postgres import free_port

_numbers = itertools.count()


class Server:
    """A server in a thread, which can go away and come back on the same port."""

    def __init__(self, folder):
        self.home = ServerHome(folder / "server")
        self._options = serving.ServeOptions(self.home, "127.0.0.1", free_port(), None)

    def start(self):
        self._service = serving.Service(self._options)
        self._thread = threading.Thread(target=self._service.run)
        self._thread.start()

    def stop(self):
        self._service.stop()
        self._thread.join()

    @contextmanager
    def away(self):
        self.stop()
        try:
            yield
        finally:
            self.start()


@contextmanager
def _running(folder):
    with ExitStack() as stack:
        (server := Server(folder)).start()
        stack.callback(server.stop)
        consortium = Consortium(folder, server.home, None, stack)
        consortium.server, consortium.trainer = server, consortium.join("trainer")
        consortium.trainer.set_portable(True)
        yield consortium


@pytest.fixture(scope="session")
def taught(tmp_path_factory):
    """A server whose model knows families 0 and 2, and has family 4 as `benign`."""
    with _running(tmp_path_factory.mktemp("taught")) as consortium:
        consortium.trainer.upload(consortium.listings([0, 2], range(25)), family_from_dir=True)
        consortium.trainer.upload(consortium.listings([4], range(25)), family="benign")
        consortium.retrain()
        yield consortium


@pytest.fixture
def untaught(tmp_path):
    with _running(tmp_path) as consortium:
        yield consortium


@pytest.fixture
def owner(taught):
    return taught.join(f"owner-{next(_numbers)}")
