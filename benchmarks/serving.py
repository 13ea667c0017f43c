"""A `metier serve` subprocess on loopback, and an HTTP client for it."""

import json
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from measuring import METIER

HOST = "127.0.0.1"


class Client:
    def __init__(self, port: int) -> None:
        self.port = port

    def call(self, method: str, path: str, body: Any = None) -> Any:
        return json.loads(self.send(method, path, body))

    def send(self, method: str, path: str, body: Any = None) -> bytes:
        connection = HTTPConnection(HOST, self.port, timeout=300)
        content = json.dumps(body) if isinstance(body, dict) else body
        connection.request(method, f"/api/{path}", content, {"Content-Type": "application/json"})
        response = connection.getresponse()
        response_body = response.read()
        connection.close()
        if response.status >= 300:
            raise SystemExit(f"{path}: {response.status} {response_body!r}")
        return response_body


@contextmanager
def start_server(*options: str | Path) -> Iterator[Client]:
    with TemporaryDirectory() as data_directory:
        command = [*METIER, "serve", "--port", "0", "--data", data_directory, *options]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            try:
                matches = (re.search(rf"{HOST}:(\d+)/", line) for line in server.stderr)
                yield Client(int(next(filter(None, matches))[1]))
            finally:
                server.terminate()
