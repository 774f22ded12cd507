"""Redis as people run it. Each has a `url`, and the helpers of the `Server` that is its primary."""

import subprocess
from contextlib import suppress

import redis
from redis.crc import key_slot

from fairkiq.store.redis.embedded import server_program
from support.programs import lacking
from support.server import Server, free_port
from support.waiting import wait_for

QUICK_SYNC = ("--repl-diskless-sync-delay", "0")
FAILOVER_DEADLINE = 90  # a Sentinel that is starved of CPU stands back for 30 s


def certificate(folder):
    """For 127.0.0.1, signed by itself. Returns its file and its key's."""
    pair = folder / "cert.pem", folder / "key.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", pair[0], "-keyout", pair[1]]
    subprocess.run([*make.split(), *names], check=True, capture_output=True)
    return pair


def eventually(condition):
    def holds():
        with suppress(redis.ConnectionError, redis.TimeoutError, redis.ResponseError):
            return condition()

    return wait_for(holds, FAILOVER_DEADLINE)


class Deployment:
    def __init__(self, folder):
        self.folder = folder
        self.servers = []

    def add(self, *options, **more):
        (folder := self.folder / f"node-{len(self.servers)}").mkdir()
        self.servers.append(Server(folder, *options, **more))
        return self.servers[-1]

    def __getattr__(self, name):
        return getattr(vars(self)["primary"], name)

    def close(self):
        for server in self.servers:
            server.stop()

    def wait_for_replica(self):
        def is_in_step():
            self.primary.redis.ping()
            with self.primary.redis.pipeline(transaction=False) as pipe:
                pipe.set(f"{self.prefix}probe", 1, px=1).execute_command("WAIT", 1, 100)
                return pipe.execute()[1]

        eventually(is_in_step)
        eventually(is_in_step)  # the first write may have come with the snapshot, before any stream

    def cut_replication(self):
        """So that a failover loses what is written from now on."""
        self.replica.redis.config_set("masterauth", "wrong")
        self.primary.redis.client_kill_filter(_type="replica")

    def wait_for_failover(self):
        eventually(lambda: self.replica.redis.role()[0] == b"master")
        self.primary, self.replica = self.replica, self.primary
        self.primary.redis.config_set("masterauth", "")


class Tls(Deployment):
    def __init__(self, folder):
        super().__init__(folder)
        # With no certificate it ends at once, and only a build that has TLS misses one.
        ask = [server_program(), "--bind", "127.0.0.1", "--port", "0", "--tls-port", "1"]
        if b"tls-cert-file" not in subprocess.run(ask, cwd=folder, capture_output=True).stdout:
            lacking("a Redis that is built with TLS")
        (cert, key), port = certificate(folder), free_port()
        files = ("--tls-cert-file", cert, "--tls-key-file", key, "--tls-auth-clients", "no")
        self.primary = self.add("--tls-port", str(port), *files)
        self.url = f"rediss://127.0.0.1:{port}?ssl_ca_certs={cert}"


class Managed(Deployment):
    """A user with one namespace's keys, no channels, and none of what services take away."""

    def __init__(self, folder):
        super().__init__(folder)
        self.primary = self.add(prefix="shop:")
        rights = "~shop:* resetchannels +@all -@dangerous -@admin -@pubsub -client -script"
        self.redis.execute_command(f"ACL SETUSER jobs on >secret {rights}")
        self.url = f"redis://jobs:secret@127.0.0.1:{self.port}?namespace=shop"


class Sentinel(Deployment):
    def __init__(self, folder, *options):
        super().__init__(folder)
        self.primary = self.add(*QUICK_SYNC, *options)
        self.replica = self.add(*QUICK_SYNC, *options)
        self.rejoin()
        (config := folder / "sentinel.conf").write_text(
            f"sentinel monitor jobs 127.0.0.1 {self.port} 1\n"
            "sentinel down-after-milliseconds jobs 1500\n"
            "sentinel failover-timeout jobs 4000\n"
        )
        self.sentinel = self.add(config=config, password="watch")
        self.wait_until_ready()
        hosts = f"127.0.0.1:{free_port()},127.0.0.1:{self.sentinel.port}"  # the first is down
        self.url = f"redis+sentinel://{hosts}/jobs?sentinel_password=watch"

    def rejoin(self):
        self.replica.redis.replicaof("127.0.0.1", self.port)
        self.wait_for_replica()

    def wait_until_ready(self):
        def knows_both():
            ask = self.sentinel.redis
            replicas = [(one["port"], one["flags"]) for one in ask.sentinel_slaves("jobs")]
            is_calm = ask.sentinel_master("jobs")["flags"] == "master"
            return is_calm and (self.replica.port, "slave") in replicas

        eventually(knows_both)


class Cluster(Deployment):
    def __init__(self, folder):
        super().__init__(folder)
        options = ("--cluster-enabled", "yes", "--cluster-node-timeout", "1500", *QUICK_SYNC)
        options += ("--cluster-replica-validity-factor", "0")
        buses = [str(free_port()) for _ in range(4)]
        nodes = [self.add(*options, "--cluster-port", bus, prefix="{fairkiq}:") for bus in buses]
        self.primary, self.other, third, self.replica = nodes
        self.slot = key_slot(b"fairkiq")
        spans = [(self.slot, self.slot + 1), (0, self.slot - 1), (self.slot + 2, 16383)]
        for epoch, (node, span) in enumerate(zip(nodes, spans, strict=False), 1):
            node.redis.execute_command("CLUSTER", "SET-CONFIG-EPOCH", epoch)
            node.redis.execute_command("CLUSTER", "ADDSLOTSRANGE", *span)
        for node in nodes:
            for peer, bus in zip(nodes, buses, strict=True):
                if peer.port > node.port:
                    node.redis.execute_command("CLUSTER", "MEET", "127.0.0.1", peer.port, bus)
        ours = self.id_of(self.primary)
        eventually(lambda: self.replica.redis.execute_command("CLUSTER", "REPLICATE", ours))
        for node in (self.primary, self.other, third):
            ask = node.redis.execute_command
            eventually(lambda ask=ask: b"cluster_state:ok" in ask("CLUSTER", "INFO"))
            eventually(lambda ask=ask: ask("CLUSTER", "REPLICAS", ours))
        self.wait_for_replica()
        self.url = f"redis+cluster://127.0.0.1:{self.port}?"

    def id_of(self, node):
        return node.redis.execute_command("CLUSTER", "MYID")


KINDS = {"sentinel": Sentinel, "cluster": Cluster, "tls": Tls, "managed": Managed}
