"""Real Sentinel groups and Clusters on loopback, with or without passwords and TLS."""

import subprocess
from contextlib import ExitStack, suppress
from urllib.parse import quote, urlencode

import redis
from redis.backoff import NoBackoff
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot
from redis.retry import Retry

from bandit.store import keys
from service.runtime.redis_executable import find_redis_executable
from tests.support.redis_server import RedisServer, find_free_port
from tests.support.server import wait_until

PASSWORD, SENTINEL_PASSWORD = "p@ss/w:rd#1,%", "other-one"


class Security:
    """A password, and a self-signed certificate for 127.0.0.1 that both ends present."""

    def __init__(self, directory):
        directory.mkdir(parents=True)
        self.certificate, self.key = str(directory / "redis.crt"), str(directory / "redis.key")
        request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        subject = "-subj /CN=redis -addext subjectAltName=IP:127.0.0.1"
        files = ["-out", self.certificate, "-keyout", self.key]
        subprocess.run(
            [*request.split(), *subject.split(), *files], check=True, capture_output=True
        )
        self.options = {
            "ssl_ca_certs": self.certificate,
            "ssl_certfile": self.certificate,
            "ssl_keyfile": self.key,
        }


class Member(RedisServer):
    """`config` is the text of a configuration file, which a Sentinel must have."""

    def __init__(self, directory, *flags, security=None, password=PASSWORD, config=""):
        directory.mkdir(parents=True)
        (directory / "redis.conf").write_text(config)
        self.port, credentials = find_free_port(), {}
        settings = [
            "--bind",
            "127.0.0.1",
            "--dir",
            directory,
            "--port",
            0 if security else self.port,
        ]
        if security:
            credentials = {"password": password, "ssl": True, **security.options}
            settings += ["--tls-port", self.port, "--tls-key-file", security.key]
            settings += ["--tls-cert-file", security.certificate, "--requirepass", password]
            settings += ["--tls-ca-cert-file", security.certificate, "--tls-replication", "yes"]
        self.client = redis.Redis(
            "127.0.0.1", self.port, retry=Retry(NoBackoff(), 0), protocol=2, **credentials
        )
        self._command = list(
            map(str, [find_redis_executable(), directory / "redis.conf", *flags, *settings])
        )
        self.start()


class _Group(ExitStack):
    def __init__(self, directory, secure):
        super().__init__()
        self._directory, self._count = directory, 0
        self.security = Security(directory / "tls") if secure else None

    def _start_member(self, *flags, **options):
        self._count += 1
        directory = self._directory / str(self._count)
        return self.enter_context(Member(directory, *flags, security=self.security, **options))

    def _start_data_member(self, *flags):
        credentials = ["--masterauth", PASSWORD] if self.security else []
        return self._start_member(
            "--save", "", "--repl-diskless-sync-delay", 0, *credentials, *flags
        )

    def _build_url(self, shape, members, path="", **options):
        hosts = ",".join(f"127.0.0.1:{member.port}" for member in members)
        if not self.security:
            return f"redis{shape}://{hosts}{path}"
        query = urlencode(self.security.options | options)
        return f"rediss{shape}://:{quote(PASSWORD, safe='')}@{hosts}{path}?{query}"


class SecureRedis(_Group):
    def __init__(self, directory):
        super().__init__(directory, secure=True)
        self.server = self._start_data_member()
        self.url = self._build_url("", [self.server])


class SentinelGroup(_Group):
    """A master, a replica and three Sentinels."""

    def __init__(self, directory, secure=False, down_after_ms=1_000):
        super().__init__(directory, secure)
        with ExitStack() as cleanup:
            cleanup.callback(self.close)
            first = self._start_data_member()
            self.servers = [first, self._start_data_member("--replicaof", "127.0.0.1", first.port)]
            wait_until(lambda: is_synchronized(self.servers[1]))
            settings = [
                f"monitor pullarm 127.0.0.1 {first.port} 2",
                f"down-after-milliseconds pullarm {down_after_ms}",
                "failover-timeout pullarm 5000",
                *([f'auth-pass pullarm "{PASSWORD}"'] if secure else []),
            ]
            config = "".join(f"sentinel {line}\n" for line in settings)
            self.sentinels = [
                self._start_member("--sentinel", config=config, password=SENTINEL_PASSWORD)
                for _ in range(3)
            ]
            wait_until(self._is_discovered, 60)
            cleanup.pop_all()
        self.url = self._build_url(
            "+sentinel", self.sentinels, "/pullarm", sentinel_password=SENTINEL_PASSWORD
        )

    def get_master(self):
        _, port = self.sentinels[-1].client.sentinel_get_master_addr_by_name("pullarm")
        return next(server for server in self.servers if server.port == port)

    def start_failover(self):
        """Start a planned failover, as an operator would."""

        def request_failover():
            with suppress(redis.ResponseError):  # until it has seen the replica's state
                return self.sentinels[0].client.execute_command("SENTINEL", "FAILOVER", "pullarm")

        wait_until(request_failover, 60)

    def _is_discovered(self):
        masters = [sentinel.client.sentinel_master("pullarm") for sentinel in self.sentinels]
        return all(each["num-other-sentinels"] == 2 and each["num-slaves"] == 1 for each in masters)


class Cluster(_Group):
    """Three shards, each with a replica if asked."""

    def __init__(self, directory, secure=False, replicas=False, node_timeout_ms=15_000):
        super().__init__(directory, secure)
        flags = ["--cluster-enabled", "yes", "--cluster-node-timeout", node_timeout_ms]
        flags += ["--cluster-allow-replica-migration", "no"]
        flags += ["--tls-cluster", "yes"] if secure else []
        with ExitStack() as cleanup:
            cleanup.callback(self.close)
            bus_ports = [find_free_port() for _ in range(6 if replicas else 3)]
            self.members = [
                self._start_data_member(*flags, "--cluster-port", bus_port)
                for bus_port in bus_ports
            ]
            self.masters = self.members[:3]
            for number, member in enumerate(self.members):
                _run_cluster_command(member, "SET-CONFIG-EPOCH", number + 1)
            for number, master in enumerate(self.masters):
                first, end = (REDIS_CLUSTER_HASH_SLOTS * n // 3 for n in (number, number + 1))
                _run_cluster_command(master, "ADDSLOTSRANGE", first, end - 1)
            for number, member in enumerate(self.members):
                for other, bus_port in zip(self.members[:number], bus_ports, strict=False):
                    _run_cluster_command(member, "MEET", "127.0.0.1", other.port, bus_port)
            wait_until(self._is_converged, 60)
            for replica, master in zip(self.members[3:], self.masters, strict=False):
                _run_cluster_command(replica, "REPLICATE", get_node_id(master))
            wait_until(lambda: all(map(is_synchronized, self.members[3:])), 60)
            cleanup.pop_all()
        self.url = self._build_url("+cluster", self.members[:2])

    def get_owner(self, name):
        """Return the master that holds the experiment `name`."""
        member = next(each for each in self.members if each.process.poll() is None)
        ranges, slot = _run_cluster_command(member, "SLOTS"), get_slot(name)
        port = next(master[1] for first, last, master, *_ in ranges if first <= slot <= last)
        return next(each for each in self.members if each.port == port)

    def _is_converged(self):
        expected = (b"cluster_state:ok", b"cluster_known_nodes:%d" % len(self.members))
        return all(
            all(line in _run_cluster_command(member, "INFO") for line in expected)
            and b"handshake" not in _run_cluster_command(member, "NODES")
            for member in self.members
        )


class SlotMigration:
    """Begins to move an experiment's slot to another shard, by the steps that redis-cli takes."""

    def __init__(self, cluster, name):
        self._cluster, self._slot = cluster, get_slot(name)
        self.source = cluster.get_owner(name)
        self.target = next(master for master in cluster.masters if master is not self.source)
        _run_cluster_command(
            self.target, "SETSLOT", self._slot, "IMPORTING", get_node_id(self.source)
        )
        _run_cluster_command(
            self.source, "SETSLOT", self._slot, "MIGRATING", get_node_id(self.target)
        )

    def migrate_keys(self, count):
        """Move at most `count` keys. The result is falsy if none were left."""
        slot_keys = _run_cluster_command(self.source, "GETKEYSINSLOT", self._slot, count)
        password = PASSWORD if self._cluster.security else None
        return slot_keys and self.source.client.migrate(
            "127.0.0.1", self.target.port, slot_keys, 0, 10_000, auth=password
        )

    def finish_migration(self):
        while self.migrate_keys(100):
            pass
        for master in (self.target, self.source, *self._cluster.masters):
            _run_cluster_command(master, "SETSLOT", self._slot, "NODE", get_node_id(self.target))


def get_slot(name):
    return key_slot(keys.get_state_key(name).encode())


def get_node_id(member):
    return _run_cluster_command(member, "MYID").decode()


def is_synchronized(replica):
    return replica.client.info("replication").get("master_link_status") == "up"


def _run_cluster_command(member, *arguments):
    return member.client.execute_command("CLUSTER", *arguments)
