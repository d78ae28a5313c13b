"""Real Redis servers on loopback: alone, replicated, watched by Sentinels, or as a cluster."""

import signal
import subprocess
from contextlib import ExitStack, suppress

import trustme

from benchmarks.load import free_port
from reach_fabric import Rejected
from reach_fabric.actors.private_redis import find_server
from reach_fabric.fabric.store.discovery import fields_of
from reach_fabric.fabric.store.server import ask_once
from tests.servers import HOST
from tests.support import until

SYNCED = ["--appendonly", "yes", "--appendfsync", "always"]
SLOTS = 16384


class Node:
    def __init__(self, command, port, url):
        self._command, self.port, self.url = command, port, url

    async def start(self):
        self.process = subprocess.Popen(self._command)
        await self.until_info("uptime_in_seconds")
        return self

    async def ask(self, *words):
        return await ask_once(self.url, *map(str, words))

    async def until_info(self, text, command=("INFO",)):
        async def look():
            with suppress(Rejected):
                return text.encode() in await self.ask(*command)

        await until(look, 60)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)


class Fleet(ExitStack):
    """Its servers are killed on exit."""

    def __init__(self, folder, program=None):
        super().__init__()
        self._folder, self._program = folder, program or find_server()
        self._tls, self.tls_query = None, ""

    def use_tls(self, name=HOST):
        """Later servers speak only TLS, with a certificate for `name`, and want one from each client."""
        authority, self.ca, self.pem = trustme.CA(), self._folder / "ca.pem", self._folder / "own.pem"
        authority.cert_pem.write_to_path(self.ca)
        authority.issue_cert(name).private_key_and_cert_chain_pem.write_to_path(self.pem)
        self._tls = ["--tls-cert-file", self.pem, "--tls-key-file", self.pem, "--tls-ca-cert-file", self.ca]
        self._tls += ["--tls-replication", "yes", "--port", "0"]
        self.tls_query = f"ssl_ca_certs={self.ca}&ssl_certfile={self.pem}"

    async def _start(self, arguments, password, config=""):
        port = free_port()
        (folder := self._folder / str(port)).mkdir()
        (folder / "conf").write_text(config + (f"requirepass {password}\n" if password else ""))
        listening = [*self._tls, "--tls-port", port] if self._tls else ["--port", port]
        command = [
            self._program,
            folder / "conf",
            "--bind",
            HOST,
            "--dir",
            folder,
            "--logfile",
            folder / "log",
            *listening,
            *arguments,
        ]
        place = f"{f':{password}@' if password else ''}{HOST}:{port}"
        url = f"rediss://{place}?{self.tls_query}&ssl_check_hostname=no" if self._tls else f"redis://{place}"
        node = Node(list(map(str, command)), port, url)
        self.callback(node.kill)
        return await node.start()

    async def server(self, *arguments, password=None):
        usual = ["--save", "", "--repl-diskless-sync-delay", "0", "--masterauth", password or ""]
        return await self._start([*usual, *arguments], password)

    async def replica(self, primary, *arguments, password=None):
        replica = await self.server("--replicaof", HOST, primary.port, *arguments, password=password)
        await primary.until_info(f"port={replica.port},state=online")
        return replica

    async def sentinels(self, primary, replicas, password=None, own_password=None):
        """The URL of three Sentinels, once they know of each other and of that many replicas."""
        settings = [f"monitor main {HOST} {primary.port} 2", "down-after-milliseconds main 1500"]
        settings += ["failover-timeout main 4000", *([f"auth-pass main {password}"] if password else [])]
        config = "".join(f"sentinel {setting}\n" for setting in settings)
        self.watchers = [await self._start(["--sentinel"], own_password, config) for _ in range(3)]
        for sentinel in self.watchers:
            await sentinel.until_info(f"slaves={replicas},sentinels=3")
        hosts = ",".join(f"{HOST}:{sentinel.port}" for sentinel in self.watchers)
        query = [self.tls_query, own_password and f"sentinel_password={own_password}"]
        scheme, login = "rediss" if self._tls else "redis", f":{password}@" if password else ""
        return f"{scheme}+sentinel://{login}{hosts}/main?{'&'.join(filter(None, query))}"

    async def primary_port(self):
        return int(fields_of(await self.watchers[-1].ask("SENTINEL", "MASTER", "main"))["port"])

    async def _cluster_node(self, known):
        bus = free_port()
        settings = ["--cluster-enabled", "yes", "--cluster-port", bus, "--cluster-node-timeout", 2000]
        node = await self.server(*SYNCED, *settings)
        node.id = (await node.ask("CLUSTER", "MYID")).decode()
        # As `redis-cli --cluster create` does: while equal epochs sort themselves out, a slot can move back.
        await node.ask("CLUSTER", "SET-CONFIG-EPOCH", len(known) + 1)
        for other in known:
            await other.ask("CLUSTER", "MEET", HOST, node.port, bus)
        return node

    async def cluster(self):
        """Three primaries, with a third of the slots each."""
        nodes = []
        for third in range(3):
            node = await self._cluster_node(nodes)
            await node.ask("CLUSTER", "ADDSLOTSRANGE", SLOTS * third // 3, SLOTS * (third + 1) // 3 - 1)
            nodes.append(node)
        for node in nodes:
            await node.until_info("cluster_state:ok", ("CLUSTER", "INFO"))
        return nodes

    async def cluster_replica(self, primary, nodes):
        replica = await self._cluster_node(nodes)
        await replica.until_info(f"cluster_slots_assigned:{SLOTS}", ("CLUSTER", "INFO"))
        await replica.ask("CLUSTER", "REPLICATE", primary.id)
        await primary.until_info(f"port={replica.port},state=online")
        for node in nodes:
            await node.until_info(f"slave {primary.id}", ("CLUSTER", "NODES"))
        return replica
