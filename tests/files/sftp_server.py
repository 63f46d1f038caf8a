"""A real SFTP server on loopback, whose root is one folder."""

import os
from contextlib import contextmanager
from functools import wraps
from socketserver import BaseRequestHandler, ThreadingTCPServer
from threading import Thread

import paramiko
from paramiko import SFTP_OK, SFTPAttributes, SFTPServer

USER, PASSWORD = "dummyuser", "dummypassword"


class _Login(paramiko.ServerInterface):
    def check_auth_password(self, *given):
        return paramiko.AUTH_SUCCESSFUL if given == (USER, PASSWORD) else paramiko.AUTH_FAILED

    def check_channel_request(self, *_):
        return paramiko.OPEN_SUCCEEDED


class _Handle(paramiko.SFTPHandle):
    def stat(self):
        return SFTPAttributes.from_stat(os.fstat(self.readfile.fileno()))


def _within_root(method):
    @wraps(method)
    def answer(self, path, *others):
        try:
            result = method(self, f"{self.root}/{path}", *others)
        except OSError as error:
            return SFTPServer.convert_errno(error.errno)
        return SFTP_OK if result is None else result

    return answer


class _Files(paramiko.SFTPServerInterface):
    def __init__(self, _, root):
        self.root = root

    @_within_root
    def open(self, path, flags, _):
        handle = _Handle(flags)
        mode = "wb" if flags & os.O_WRONLY else "rb"
        handle.readfile = handle.writefile = os.fdopen(os.open(path, flags), mode)
        return handle

    @_within_root
    def stat(self, path):
        return SFTPAttributes.from_stat(os.stat(path))

    @_within_root
    def list_folder(self, path):
        return [SFTPAttributes.from_stat(entry.stat(), entry.name) for entry in os.scandir(path)]

    @_within_root
    def remove(self, path):
        os.remove(path)

    @_within_root
    def mkdir(self, path, _):
        os.mkdir(path)

    @_within_root
    def rmdir(self, path):
        os.rmdir(path)

    @_within_root
    def posix_rename(self, path, new):
        os.replace(path, f"{self.root}/{new}")


class _Connection(BaseRequestHandler):
    def handle(self):
        transport = paramiko.Transport(self.request)
        self.server.connections.append(transport)
        transport.add_server_key(self.server.key)
        transport.set_subsystem_handler("sftp", SFTPServer, _Files, self.server.root)
        transport.start_server(server=_Login())
        transport.join()


class _Server(ThreadingTCPServer):
    def hang_up(self):
        for transport in self.connections:
            transport.close()


@contextmanager
def serving_sftp(root):
    with _Server(("127.0.0.1", 0), _Connection) as server:
        server.root, server.key, server.connections = root, paramiko.ECDSAKey.generate(), []
        server.url = f"sftp://127.0.0.1:{server.server_address[1]}"
        server.options = {"username": USER, "password": PASSWORD}
        server.options |= {"look_for_keys": False, "allow_agent": False}
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
            server.hang_up()
