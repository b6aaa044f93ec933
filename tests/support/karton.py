"""A real Karton on loopback: Redis, MinIO, its router and MWDB's reporter, with a mock MWDB."""

import base64
import hashlib
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from email import message_from_bytes
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from malkin_ops.local_server import isolated_environment
from tests.support.consortium import wait_until
from tests.support.postgres import free_port


class MockMwdb(BaseHTTPRequestHandler):
    """The routes that the reporter uses for a file. `server.files` holds them by SHA-256."""

    def do_GET(self):
        route, *rest = self.path.removeprefix("/api/").split("/")
        if route == "server":
            return self._answer({"server_version": "2.20.0"})
        file = self.server.files.get(rest[0])
        return self._answer(file["tags"] if file and rest[1:] == ["tag"] else file)

    def do_POST(self):
        form = message_from_bytes(
            f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode() + self._body()
        )
        content, options = (part.get_payload(decode=True) for part in form.get_payload())
        sha256, options = hashlib.sha256(content).hexdigest(), json.loads(options)
        parents = [self.server.files[options["parent"]]] if options.get("parent") else []
        file = {"id": sha256, "type": "file", "tags": options.get("tags", []), "parents": parents}
        self._answer(self.server.files.setdefault(sha256, file))

    def do_PUT(self):
        self.server.files[self.path.split("/")[3]]["tags"].append(json.loads(self._body()))
        self._answer({})

    def log_message(self, *_):
        pass

    def _body(self):
        return self.rfile.read(int(self.headers["Content-Length"]))

    def _answer(self, document):
        self.send_response(404 if document is None else 200)
        self.end_headers()
        self.wfile.write(json.dumps(document or {"message": "Object not found"}).encode())


class Pipeline:
    def __init__(self, folder, stack):
        self.folder, self._stack = folder, stack
        self.config_file = folder / "karton.ini"
        self.mwdb = stack.enter_context(HTTPServer(("127.0.0.1", 0), MockMwdb))
        self.mwdb.files = {}
        threading.Thread(target=self.mwdb.serve_forever).start()
        stack.callback(self.mwdb.shutdown)

        redis_port, s3_port, secret = free_port(), free_port(), secrets.token_hex(16)
        self._start("redis", f"redis-server --bind 127.0.0.1 --port {redis_port}".split())
        self._start(
            "minio",
            f"minio server --quiet --address 127.0.0.1:{s3_port} objects".split(),
            MINIO_ROOT_USER="karton",
            MINIO_ROOT_PASSWORD=secret,
            MINIO_UPDATE="off",
            MINIO_CALLHOME_ENABLE="off",
            MINIO_BROWSER="off",
        )
        claims = base64.b64encode(b'{"login": "karton"}').decode()
        self.config_file.write_text(
            f"[redis]\nhost = 127.0.0.1\nport = {redis_port}\n"
            f"[s3]\naddress = http://127.0.0.1:{s3_port}\nbucket = karton\n"
            f"access_key = karton\nsecret_key = {secret}\niam_auth = false\n"
            f"[mwdb]\napi_url = http://127.0.0.1:{self.mwdb.server_port}/api/\n"
            f"api_key = e30.{claims}.mock\n"
        )
        wait_until(lambda: _listens(redis_port) and _listens(s3_port), 60)

        from karton.core import Config, Producer

        self.producer = Producer(Config(str(self.config_file)), identity="karton.test")
        self.backend = self.producer.backend
        self.backend.s3.create_bucket(Bucket="karton")
        self._start("system", [sys.executable, "-m", "karton.system"])
        self._start("reporter", [sys.executable, "-m", "karton.mwdb_reporter"])
        self._wait_for_bind("karton.mwdb-reporter")

    @contextmanager
    def tagger(self, owner, *options):
        """Run `owner karton`, and yield its process."""
        command = [sys.executable, "-m", "malkin_owner", "karton", *options]
        process = self._start("malkin", command, MALKIN_OWNER_HOME=owner.home.path)
        self._wait_for_bind("karton.malkin")
        try:
            yield process
        finally:
            process.kill()
            process.wait()

    def send(self, headers, content, **options):
        from karton.core import Resource, Task

        payload = {"sample": Resource("sample", content), **options.pop("payload", {})}
        self.producer.send_task(Task(headers, payload=payload, **options))

    def wait_until_idle(self):
        """Wait until every task is finished. None may have crashed."""

        def is_idle():
            states = {task.status.value for task in self.backend.get_all_tasks()}
            assert "Crashed" not in states, self.log("malkin") + self.log("reporter")
            return states <= {"Finished"}

        # A listing of the tasks is no snapshot, and can miss one that is being handed on.
        wait_until(lambda: is_idle() and is_idle(), 60)

    def in_mwdb(self, content):
        return self.mwdb.files.get(hashlib.sha256(content).hexdigest())

    def tags(self, content):
        return [one["tag"] for one in (self.in_mwdb(content) or {"tags": []})["tags"]]

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def _wait_for_bind(self, identity):
        wait_until(lambda: identity in {bind.identity for bind in self.backend.get_binds()}, 60)

    def _start(self, name, command, **settings):
        with (self.folder / f"{name}.log").open("w") as log:
            process = subprocess.Popen(
                command,
                cwd=self.folder,
                env=isolated_environment(HOME=self.folder, **settings),
                stdout=log,
                stderr=log,
            )
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        return process


@contextmanager
def running_karton(folder):
    if not (shutil.which("redis-server") and shutil.which("minio")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Redis or MinIO is not installed")
    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        # These would override the addresses of the test's own servers.
        for name in [name for name in os.environ if name.startswith(("KARTON_", "AWS_", "MINIO_"))]:
            patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("no_proxy", "127.0.0.1")
        yield Pipeline(folder, stack)


def _listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0
