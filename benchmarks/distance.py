"""A loopback proxy that holds back each reply, as a network would."""

import select
import socket
import threading
import time
from collections import deque
from contextlib import contextmanager, suppress


@contextmanager
def at_a_distance(port, delay):
    """Gives the URL of the Redis on `port`, `delay` seconds a round trip away."""
    closing = threading.Event()
    with socket.create_server(("127.0.0.1", 0), backlog=1000) as listener:
        thread = threading.Thread(target=_relay, args=(listener, port, delay, closing))
        thread.start()
        try:
            yield f"redis://127.0.0.1:{listener.getsockname()[1]}/0"
        finally:
            closing.set()
            thread.join()


def _relay(listener, port, delay, closing):
    peers, servers, replies = {}, set(), deque()
    while not closing.is_set():
        patience = max(0, replies[0][0] - time.monotonic()) if replies else 0.1
        for end in select.select([listener, *peers], [], [], patience)[0]:  # epoll rounds to 1 ms
            if end is listener:
                client, server = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                for one in (client, server):
                    one.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                peers |= {client: server, server: client}
                servers.add(server)
            elif end in peers:
                data = b""
                with suppress(OSError):
                    data = end.recv(1 << 20)
                if not data:
                    peers.pop(other := peers.pop(end)).close()
                    other.close()
                elif end in servers:
                    replies.append((time.monotonic() + delay, peers[end], data))
                else:
                    peers[end].sendall(data)
        while replies and replies[0][0] <= time.monotonic():
            _, client, data = replies.popleft()
            with suppress(OSError):
                client.sendall(data)
    for end in peers:
        end.close()
