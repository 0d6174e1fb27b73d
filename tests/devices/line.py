"""A network between a page and a server on this machine. It can be slow, stall and break, and it counts bytes."""

import contextlib
import queue
import socket
import threading
import time
from urllib.parse import urlsplit


class Line:
    """`url` leads where the given one does, through the line."""

    def __init__(self, url):
        self.latency_s = 0.0
        """Of a round trip."""
        self.bytes_to_page = 0
        self.stalls_after = float("inf")
        """Once `bytes_to_page` is past this, nothing more goes to the page until it is raised."""
        self.has_stalled = threading.Event()
        self._port, self._ends = urlsplit(url).port, []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = url.replace(f":{self._port}", f":{self._listener.getsockname()[1]}", 1)
        _start(self._accept)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.resume()
        self._ends.append(self._listener)
        self.cut()
        self._listener.close()

    def stall(self, after_bytes=0):
        self.has_stalled.clear()
        self.stalls_after = self.bytes_to_page + after_bytes

    def resume(self):
        self.stalls_after = float("inf")

    def cut(self):
        """Break the connections that there are now."""
        while self._ends:
            _hang_up(self._ends.pop())

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                _start(self._connect, self._listener.accept()[0])

    def _connect(self, page):
        with contextlib.suppress(OSError), page, socket.create_connection(("127.0.0.1", self._port)) as server:
            self._ends += [page, server]
            back = _start(self._carry, server, page, True)
            self._carry(page, server, False)
            back.join()

    def _carry(self, source, target, is_to_page):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        under_way = queue.SimpleQueue()
        _start(self._receive, source, under_way)
        with contextlib.suppress(OSError):
            for due, data in iter(under_way.get, None):
                time.sleep(max(due - time.monotonic(), 0))
                if is_to_page:
                    self.bytes_to_page += len(data)
                while is_to_page and self.bytes_to_page > self.stalls_after:
                    self.has_stalled.set()
                    time.sleep(0.01)
                target.sendall(data)
        _hang_up(target)

    def _receive(self, source, under_way):
        with contextlib.suppress(OSError):
            while data := source.recv(2**18):
                under_way.put((time.monotonic() + self.latency_s / 2, data))
        under_way.put(None)


def _hang_up(end):
    with contextlib.suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)


def _start(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread
