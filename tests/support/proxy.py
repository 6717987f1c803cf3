"""A TCP proxy on loopback that stands for the network between a client and a test's own server."""

import socket
import threading
import time
from contextlib import suppress

import sqlalchemy as sa


class Proxy:
    """`port` is the server's. Set `target` to another, and new connections go there.

    bits_per_second: the bandwidth of each connection, in each direction. It may be changed too.
    """

    def __init__(self, port, bits_per_second=None):
        self.target, self.bits_per_second = port, bits_per_second
        self.silent = False  # Whether new connections are accepted and never answered.
        self.links = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        _close(self._listener)
        self.cut()

    def url(self, direct):
        """The same database URL, by way of the proxy."""
        return sa.make_url(direct).set(port=self.port).render_as_string(hide_password=False)

    def silence(self):
        """The open connections carry nothing more, and neither end is told. New ones work."""
        for link in list(self.links):
            link.silent = True

    def cut(self):
        """Closes the open connections at both ends."""
        for link in list(self.links):
            link.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                try:
                    server = socket.create_connection(("127.0.0.1", self.target))
                except OSError:
                    client.close()
                else:
                    self.links.append(_Link(self, client, server))


class _Link:
    def __init__(self, proxy, client, server):
        self.silent, self.bytes = proxy.silent, 0
        self._proxy, self._ends = proxy, (client, server)
        for source, sink in (self._ends, self._ends[::-1]):
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._forward, args=(source, sink), daemon=True).start()

    def close(self):
        for end in self._ends:
            _close(end)

    def _forward(self, source, sink):
        with suppress(OSError):
            while (data := source.recv(16384)) and not self.silent:
                if rate := self._proxy.bits_per_second:
                    time.sleep(len(data) * 8 / rate)
                sink.sendall(data)
                self.bytes += len(data)
        if not self.silent:
            self.close()


def _close(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)  # Closing alone would not wake the thread that waits on it.
    end.close()
