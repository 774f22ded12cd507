"""A loopback proxy in front of a test's store, for the faults that a network has."""

import selectors
import socket
import struct
import threading
from contextlib import suppress


class Proxy:
    def __init__(self, server, scheme="redis"):
        self._server = server  # whose port changes in a failover
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"{scheme}://127.0.0.1:{self._listener.getsockname()[1]}"
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._peers = {}
        self._closing = False
        self._reset = False
        self.lose_reply = lambda reply: False
        """For a reply that this is true of, the connection is reset instead."""
        self.silent = False
        self.swallowed = 0
        self._thread = threading.Thread(target=self._run)
        self._thread.start()

    def lose_replies(self, count, containing):
        """Returns the list of replies lost so far."""
        lost = []

        def lose(reply):
            if len(lost) < count and containing in reply:
                lost.append(reply)
                return True
            return False

        self.lose_reply = lose
        return lost

    def reset_all(self):
        self._reset = True

    def close(self):
        self._closing = True
        self._thread.join()

    def _run(self):
        while not self._closing:
            for key, _ in self._selector.select(0.01):
                self._accept() if key.fileobj is self._listener else self._forward(key)
            if self._reset:
                self._reset = False
                self._cut_all()
        self._cut_all()
        self._listener.close()
        self._selector.close()

    def _accept(self):
        client, _ = self._listener.accept()
        try:
            server = socket.create_connection(("127.0.0.1", self._server.port))
        except ConnectionError:
            client.close()
            return
        self._peers |= {client: server, server: client}
        self._selector.register(client, selectors.EVENT_READ, "request")
        self._selector.register(server, selectors.EVENT_READ, "reply")
        for end in (client, server):
            end.settimeout(1)  # a frozen reader must not hold up the others

    def _forward(self, key):
        if key.fileobj not in self._peers:
            return
        with suppress(OSError):
            data = key.fileobj.recv(1 << 20)
            if data and self.silent:
                self.swallowed += 1
                return
            if data and not (key.data == "reply" and self.lose_reply(data)):
                self._peers[key.fileobj].sendall(data)
                return
        self._cut(key.fileobj)

    def _cut_all(self):
        while self._peers:
            self._cut(next(iter(self._peers)))

    def _cut(self, one):
        for end in (one, self._peers[one]):
            del self._peers[end]
            self._selector.unregister(end)
            end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            end.close()
