"""A private Faktory on loopback, the double or the real one, seen through its protocol alone."""

import hashlib
import http.client
import json
import os
import shutil
import socket
import ssl
import subprocess
import tempfile
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import quote

import psutil

from support.faktory_double import FaktoryDouble
from support.server import free_port
from support.waiting import DEADLINE, wait_for

SETS = {"schedule": "scheduled", "retry": "retries", "dead": "dead"}


class Faktory:
    """Its methods are those of `Server`, as far as they apply."""

    def __init__(self, folder, password=None, tls=None):
        """`tls` is a certificate and its key."""
        self.password, self.tls = password, tls
        self._launch(folder)
        login = f":{quote(password, safe='')}@" if password else ""
        self.url = f"faktory://{login}127.0.0.1:{self.port}"
        if tls:
            self.url = f"tcp+tls://{login}127.0.0.1:{self.port}?ssl_ca_certs={tls[0]}"

    def ask(self, *commands):
        """As another language's client. Returns the last reply."""
        link = socket.create_connection(("127.0.0.1", self.port), DEADLINE)
        if self.tls:
            context = ssl.create_default_context(cafile=self.tls[0])
            link = context.wrap_socket(link, server_hostname="127.0.0.1")
        with link, link.makefile("rb") as replies:
            greeting = json.loads(replies.readline()[4:])
            digest = f"{self.password}{greeting.get('s')}".encode()
            for _ in range(greeting.get("i", 0)):
                digest = hashlib.sha256(digest).digest()
            for command in (f"HELLO {json.dumps({'v': 2, 'pwdhash': digest.hex()})}", *commands):
                link.sendall(f"{command}\r\n".encode())
                reply = replies.readline()
                assert not reply.startswith(b"-"), reply
                value = json.loads(replies.readline()) if reply[1:2].isdigit() else None
        return value

    def push(self, name, *args, queue="default", **fields):
        job = {"jid": os.urandom(8).hex(), "jobtype": name, "args": args, "queue": queue}
        assert self.ask(f"PUSHB {json.dumps([job | {'retry': 25} | fields])}") == {}

    def fetch(self, queue):
        job = self.ask(f"FETCH {queue}")
        self.ask(f"ACK {json.dumps({'jid': job['jid']})}")
        return job

    def size(self, place):
        return self.ask("INFO")["faktory"]["sets"][SETS[place]]

    def claimed(self):
        return self.ask("INFO")["faktory"]["sets"]["working"]

    def waiting(self):
        return sum(self.ask("INFO")["faktory"]["queues"].values())

    def make_due(self, place):
        self.ask(f'MUTATE {{"cmd":"requeue","target":"{SETS[place]}"}}')


class Double(Faktory):
    def _launch(self, folder):
        context = None
        if self.tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*self.tls)
        self.double = FaktoryDouble(self.password, context)
        self.port = self.double.port
        self.start, self.stop, self.signal = self.double.start, self.double.stop, self.double.signal
        self.close = self.stop


class Real(Faktory):
    def _launch(self, folder):
        self.port, self._web = free_port(), free_port()
        self._folder = Path(tempfile.mkdtemp())  # short, for its socket
        for source, name in zip(self.tls or (), ("public.cert", "private.key"), strict=False):
            shutil.copy(source, self._folder / f"{name}.pem")
        self.start()

    def start(self):
        command = ["faktory", "-b", f"127.0.0.1:{self.port}", "-w", f"127.0.0.1:{self._web}"]
        self._process = subprocess.Popen(
            [*command, "-d", self._folder / "db", "-c", self._folder, "-l", "warn"],
            env=os.environ | ({"FAKTORY_PASSWORD": self.password} if self.password else {}),
            cwd=self._folder,
        )
        wait_for(self._answers)

    def _answers(self):
        with suppress(OSError):
            return self.ask("INFO")

    def stop(self):
        self._process.terminate()
        self._process.wait()

    def close(self):
        if self._process.poll() is None:
            for process in psutil.Process(self._process.pid).children():
                process.kill()
            self._process.kill()
            self._process.wait()
        shutil.rmtree(self._folder)

    def signal(self, state):
        with closing(http.client.HTTPConnection("127.0.0.1", self._web)) as web:
            form = {"Content-Type": "application/x-www-form-urlencoded"}
            web.request("POST", "/busy", f"wid=all&signal={state}", form)
            assert web.getresponse().status == 302


KINDS = {"double": Double} | ({"faktory": Real} if shutil.which("faktory") else {})
