"""A real Redis Cluster on loopback, whose primaries a test may kill and whose slots it may move."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import redis
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from tests.support.redis_server import RedisServer, free_port
from tests.support.waiting import eventually


class ClusterNode(RedisServer):
    def __init__(self, directory, *extra_args, login):
        self.bus_port = free_port()
        super().__init__(directory, "--cluster-enabled", "yes", "--cluster-port", self.bus_port, *extra_args)
        self._login = login
        self.tls_port = None

    def add_tls_port(self):
        """Before it starts. With `tls-cluster`, its peers use that port, and the test still uses the plain one."""
        self.tls_port = free_port()
        self.extra_args += ["--tls-port", str(self.tls_port)]

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    def ask(self, *words):
        """The reply as the server gives it, with text decoded."""
        with self.client(decode_responses=True, socket_timeout=20, **self._login) as client:
            client.response_callbacks.clear()
            return client.execute_command(*words)

    @property
    def id(self):
        return self.ask("CLUSTER", "MYID")

    @property
    def is_primary(self):
        return self.ask("ROLE")[0] == "master"

    def owners(self):
        """The ranges of slots, and the port of each one's primary, as this node sees them."""
        return sorted((first, last, primary[1]) for first, last, primary, *_ in self.ask("CLUSTER", "SLOTS"))


class RedisCluster:
    """`primaries` with even ranges of slots, and `replicas` for each. Nothing runs until `start` or `with`.

    A node is taken for dead after `node_timeout` seconds of silence. `settings` are more arguments for every node,
    and `kind` is their class of server.
    Methods name a slot by any key in it, such as `"{tag}"`.
    """

    def __init__(
        self, directory, primaries=3, replicas=1, settings=(), node_timeout=2.0, password=None, kind=RedisServer
    ):
        defaults = ["--cluster-node-timeout", int(node_timeout * 1000), "--cluster-require-full-coverage", "no"]
        defaults += ["--repl-diskless-sync-delay", 0, "--cluster-allow-replica-migration", "no"]
        defaults += ["--repl-backlog-size", "1mb"]  # As on Redis. Valkey's larger one upsets tests of memory.
        if password:
            defaults += ["--requirepass", password, "--masterauth", password]
        self._password = password
        self._primaries = primaries
        self._formed = False
        node = type(ClusterNode.__name__, (ClusterNode, kind), {})
        self.nodes = [
            node(Path(directory) / f"node-{n}", *defaults, *settings, login={"password": password})
            for n in range(primaries * (1 + replicas))
        ]
        login = f":{password}@" if password else ""
        self.url = "redis://" + login + ",".join(f"127.0.0.1:{node.port}" for node in self.nodes)
        """Lists every node, so that it works whichever are down."""

    def start(self):
        """After `kill`, it returns as soon as all slots are served again."""
        try:
            with ThreadPoolExecutor(len(self.nodes)) as pool:
                list(pool.map(ClusterNode.start, self.nodes))
            if self._formed:
                eventually(self._is_whole)
            else:
                self._form()
        except BaseException:
            self.kill()
            raise
        return self

    def kill(self):
        for node in self.nodes:
            node.kill()

    def __enter__(self):
        return self.start()

    def __exit__(self, *exc_info):
        self.kill()

    @property
    def running(self):
        return [node for node in self.nodes if node.running]

    @property
    def primaries(self):
        return [node for node in self.running if node.is_primary]

    def primary_of(self, key):
        slot = key_slot(key.encode())

        def owner():
            for node in self.running:
                if any(first <= slot <= last and port == node.port for first, last, port in node.owners()):
                    return node
            return None

        return eventually(owner)

    def replicas_of(self, primary):
        role = ["slave", "127.0.0.1", primary.tls_port or primary.port]
        return [node for node in self.running if node.ask("ROLE")[:3] == role]

    def kill_primary(self, key, wait=True):
        """Kill the primary that has the key, and give it. With `wait`, return once a replica has taken over."""
        primary = self.primary_of(key)
        primary.kill()
        if wait:
            self.primary_of(key)
            self.settle()
        return primary

    def revive(self, node):
        """Start a node that was killed, and wait until it has its place. One that was replaced becomes a replica."""
        node.start()
        self.settle()

    def fail_over(self, key):
        """Make the key's primary and one of its replicas change places, as for maintenance."""
        replica = self.replicas_of(self.primary_of(key))[0]
        replica.ask("CLUSTER", "FAILOVER")
        eventually(lambda: replica.is_primary)
        self.settle()

    def move_slot(self, key, to=None):
        """Move the key's slot to another primary, with the commands that `redis-cli --cluster reshard` sends."""
        with self.half_moved(key, to) as target:
            return target

    @contextmanager
    def half_moved(self, key, to=None):
        """Half of the slot's keys are on the other primary, which this gives, until the block ends."""
        source, target = self.begin_move(key, to)
        yield target
        self.finish_move(key, source, target)

    def begin_move(self, key, to=None):
        """Move half of the slot's keys. Gives the source and the target."""
        slot, (source, target) = key_slot(key.encode()), self.flag_move(key, to)
        self._migrate(slot, source, target, source.ask("CLUSTER", "COUNTKEYSINSLOT", slot) // 2)
        return source, target

    def flag_move(self, key, to=None):
        """Begin a move, but move no key. Gives the source and the target."""
        slot, source, primaries = key_slot(key.encode()), self.primary_of(key), self.primaries
        target = to or primaries[(primaries.index(source) + 1) % len(primaries)]
        target.ask("CLUSTER", "SETSLOT", slot, "IMPORTING", source.id)
        source.ask("CLUSTER", "SETSLOT", slot, "MIGRATING", target.id)
        return source, target

    def finish_move(self, key, source, target):
        slot = key_slot(key.encode())
        self._migrate(slot, source, target, 0)
        for node in dict.fromkeys([target, source, *self.primaries]):
            node.ask("CLUSTER", "SETSLOT", slot, "NODE", target.id)

    def settle(self):
        """Wait until the running nodes agree on the slots and on each other's roles, and every replica is in step."""
        eventually(self._settled, 40)

    def _settled(self):
        try:
            views = [(node.owners(), self._roles(node)) for node in self.running]
            return self._is_whole() and views.count(views[0]) == len(views) and all(map(self._in_step, self.running))
        except redis.BusyLoadingError:
            return False

    def _is_whole(self):
        return all("cluster_state:ok" in node.ask("CLUSTER", "INFO") for node in self.running)

    def _roles(self, node):
        ports = {str(other.port) for other in self.running}
        lines = [line.split() for line in node.ask("CLUSTER", "NODES").splitlines()]
        roles = [(words[1].partition("@")[0].rpartition(":")[2], words[2], words[3]) for words in lines]
        return sorted((port, flags.removeprefix("myself,"), primary) for port, flags, primary in roles if port in ports)

    def _in_step(self, node):
        role = node.ask("ROLE")
        if role[0] == "master":
            return node.ask("INFO", "replication").count("state=online") == len(self.replicas_of(node))
        return role[3] == "connected"

    def _migrate(self, slot, source, target, leave):
        login = ("AUTH", self._password) if self._password else ()
        while (surplus := source.ask("CLUSTER", "COUNTKEYSINSLOT", slot) - leave) > 0:
            keys = source.ask("CLUSTER", "GETKEYSINSLOT", slot, min(surplus, 50))
            source.ask("MIGRATE", "127.0.0.1", target.port, "", 0, 20_000, *login, "KEYS", *keys)

    def _form(self):
        primaries, replicas = self.nodes[: self._primaries], self.nodes[self._primaries :]
        bounds = [round(n * REDIS_CLUSTER_HASH_SLOTS / len(primaries)) for n in range(len(primaries) + 1)]
        for n, node in enumerate(primaries):
            node.ask("CLUSTER", "ADDSLOTSRANGE", bounds[n], bounds[n + 1] - 1)
        for n, node in enumerate(self.nodes):
            node.ask("CLUSTER", "SET-CONFIG-EPOCH", n + 1)
        # Introducing every pair is quicker than waiting for gossip.
        for n, node in enumerate(self.nodes):
            for other in self.nodes[:n]:
                node.ask("CLUSTER", "MEET", "127.0.0.1", other.port, other.bus_port)
        for n, node in enumerate(replicas):
            primary = primaries[n % len(primaries)].id
            eventually(lambda node=node, primary=primary: primary in node.ask("CLUSTER", "NODES"))
            node.ask("CLUSTER", "REPLICATE", primary)
        self.settle()
        self._formed = True
