"""Runs the embedded server until its last user has left. A script, for the standard library alone.

Arguments: the descriptor of server.lock, then the server's command.
"""

import fcntl
import os
import subprocess
import sys
import threading


def main() -> None:
    if os.fork():
        return  # the caller waits for us, and so is left no zombie

    server = subprocess.Popen(sys.argv[2:], pass_fds=[int(sys.argv[1])])
    users = os.open("users.lock", os.O_RDONLY)

    def stop_when_unused() -> None:
        # Held until we exit, so a newcomer waits and then starts a server of its own.
        fcntl.flock(users, fcntl.LOCK_EX)
        server.terminate()

    threading.Thread(target=stop_when_unused, daemon=True).start()
    server.wait()


if __name__ == "__main__":
    main()
