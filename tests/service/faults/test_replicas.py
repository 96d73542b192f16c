from tests.support.ledger import Ledger
from tests.support.redis_groups import SentinelGroup
from tests.support.server import Server, wait_until


def get_replication_offset(server):
    return server.client.info("replication")["master_repl_offset"]


def test_two_replicas_share_a_redis_and_survive_the_loss_of_its_master(tmp_path):
    with SentinelGroup(tmp_path / "redis") as group:
        flags = ("--redis-url", group.url, "--log-flush-seconds", 0, "--deadline-ms", 2_000)
        with Server(tmp_path, *flags) as one, Server(tmp_path, *flags) as other:
            with Ledger([one, other], caller_count=2) as ledger:
                ledger.wait_for_progress()
                # It stops taking writes first, so its replica has all that it acknowledged.
                master = group.get_master()
                master.client.execute_command("CLIENT", "PAUSE", 60_000, "WRITE")
                (replica,) = (each for each in group.servers if each is not master)
                wait_until(
                    lambda: get_replication_offset(replica) >= get_replication_offset(master)
                )
                master.kill()
                ledger.wait_for_progress(10)

            assert group.get_master() is not master
            assert ledger.outcomes["choose", "degraded"] > 0
            assert ledger.run_audit().get_faults() == {}
