"""Real servers on loopback, for the tests and the benchmarks."""

import asyncio
import http.client
import os
import random
import socket
import ssl
import subprocess
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

KEY, SECRET = "dummykey", "dummysecret"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)


def assert_refuses_strangers(address):
    """A Dask server of the test's own admits no client that lacks its keys."""
    import pytest
    from distributed import Security
    from distributed.comm import connect

    other_keys = Security.temporary().get_connection_args("client")["ssl_context"]
    no_keys = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    for context in (other_keys, no_keys):
        # The client accepts any server, so that it is the server that must refuse.
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    place = address.partition("://")[2]
    for scheme, context in (("tcp", None), ("tls", other_keys), ("tls", no_keys)):
        attempt = connect(f"{scheme}://{place}", timeout=1, ssl_context=context)
        with pytest.raises(OSError):  # noqa: PT011
            asyncio.run(asyncio.wait_for(attempt, 2))


def s3_options(port):
    return {"key": KEY, "secret": SECRET, "endpoint_url": f"http://127.0.0.1:{port}"}


class Minio:
    """An S3 server with one bucket, `lab`."""

    def __init__(self, folder, host="127.0.0.1"):
        self.folder, self.host, self.port = folder, host, free_port()
        self.options = s3_options(self.port)

    def __enter__(self):
        (self.folder / "lab").mkdir(parents=True)
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        settings = {"ROOT_USER": KEY, "ROOT_PASSWORD": SECRET}
        settings |= {"UPDATE": "off", "BROWSER": "off", "CALLHOME_ENABLE": "off"}
        self.process = subprocess.Popen(
            ["minio", "server", "--quiet", "--address", f"{self.host}:{self.port}", self.folder],
            env=os.environ | {f"MINIO_{name}": value for name, value in settings.items()},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        wait_until(self._is_ready)

    def _is_ready(self):
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        with suppress(OSError):
            connection.request("GET", "/minio/health/cluster")
            return connection.getresponse().status == 200
        return False

    def stop(self):
        self.process.kill()
        self.process.wait()


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *_):
        """Clients hang up when their job stops."""


@contextmanager
def serving(handler, port=0):
    with _Server(("127.0.0.1", port), handler) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class _Forward(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self):
        server, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        time.sleep(server.delay)
        if server.random.random() < server.failing:
            server.refused += 1
            status, headers, reply = 503, [("Content-Length", "0")], b""
        else:
            upstream = http.client.HTTPConnection(server.host, server.upstream)
            passed = {name: value for name, value in self.headers.items() if name != "Expect"}
            upstream.request(self.command, self.path, body, passed)
            response = upstream.getresponse()
            status, headers, reply = response.status, response.getheaders(), response.read()
            upstream.close()
        self.send_response_only(status)
        for name, value in headers:
            chunked = name.lower() == "transfer-encoding"
            self.send_header(*(("Content-Length", len(reply)) if chunked else (name, value)))
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_PUT = do_HEAD = do_POST = do_DELETE = forward


@contextmanager
def proxy(upstream, delay=0.0, failing=0.0, host="127.0.0.1", port=0):
    """Forward to a port of `host`, late, and answer a share of the requests with 503."""
    with serving(_Forward, port) as server:
        server.host = host
        server.upstream, server.delay, server.failing = upstream, delay, failing
        server.random, server.refused = random.Random(0), 0
        yield server
