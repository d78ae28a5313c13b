"""Real Sentinels and a real cluster, failing over and moving slots under load."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from redis.crc import key_slot

from reach_fabric import ConfigError, Rejected, connect
from reach_fabric.fabric.store.discovery import NotServing, SentinelView, count_successors
from reach_fabric.fabric.store.script import APPS_KEY, key_prefix
from reach_fabric.fabric.store.server import ask_once
from reach_fabric.fabric.store.sideline import Sideline
from reach_fabric.protocols.health import Heartbeat
from tests.servers import HOST
from tests.store.fleet import SLOTS, SYNCED
from tests.store.load import hosted, logging_app, under_load
from tests.support import until

SLOT = key_slot(key_prefix("test").encode())


async def test_a_killed_primary_loses_nothing_with_tls_and_passwords(fleet):
    fleet.use_tls()
    primary = await fleet.server(*SYNCED, password="hunter2")
    await fleet.replica(primary, *SYNCED, password="hunter2")
    url = await fleet.sentinels(primary, 1, password="hunter2", own_password="swordfish")
    async with hosted(logging_app(), url), connect(url) as caller, under_load(caller):
        fleet.watchers[0].kill()
        primary.kill()

    for right, wrong, cause in [
        ("swordfish", "sardine", "check sentinel_password"),
        ("hunter2", "sardine", "check the user and password"),
        ("/main", "/other", "service 'other'.*No such master"),
    ]:
        with pytest.raises(Rejected, match=cause) as raised:
            await ask_once(url.replace(right, wrong), "PING")
        assert not any(secret in str(raised.value) for secret in ("hunter2", "swordfish", "sardine"))


async def test_a_frozen_primary_loses_nothing_even_when_it_wakes(fleet):
    primary = await fleet.server()
    for _ in range(2):
        await fleet.replica(primary)
    url = await fleet.sentinels(primary, 2)
    async with hosted(logging_app(), url) as fabric, under_load(fabric):
        primary.freeze()

        async def is_replaced():
            return await fleet.primary_port() != primary.port

        await until(is_replaced, 60)
        primary.thaw()

    with pytest.raises(ConfigError, match=r"is a Sentinel: write redis\+sentinel"):
        async with hosted(logging_app(), fleet.watchers[0].url):
            pass


async def test_a_failover_by_hand_loses_nothing_while_the_old_primary_keeps_a_replica(fleet):
    primary = await fleet.server(*SYNCED)
    for _ in range(2):
        await fleet.replica(primary, *SYNCED)
    url = await fleet.sentinels(primary, 2)
    async with hosted(logging_app(), url) as fabric, under_load(fabric):
        await fleet.watchers[-1].ask("SENTINEL", "FAILOVER", "main")

        async def is_served_elsewhere():
            return fabric._session.store.link._primary.address[1] != primary.port

        await until(is_served_elsewhere, 60)


async def test_work_goes_on_without_a_replica_that_the_sentinels_have_given_up(fleet):
    primary = await fleet.server()
    replicas = [await fleet.replica(primary) for _ in range(2)]
    async with hosted(logging_app(), await fleet.sentinels(primary, 2)) as fabric, under_load(fabric):
        replicas[0].freeze()


async def test_the_lease_thread_finds_the_new_primary_while_the_loop_is_blocked(fleet):
    primary = await fleet.server(*SYNCED)
    await fleet.replica(primary, *SYNCED)
    async with hosted(logging_app(), await fleet.sentinels(primary, 1)) as fabric:
        sideline = Sideline(fabric._session.store.link, timeout=1)
        heartbeat = Heartbeat("log", "0", "here", 1, 1)

        def outlast_the_primary():
            assert sideline.renew(heartbeat) == "lost"
            primary.freeze()
            while (verdict := sideline.renew(heartbeat)) == "silent":
                time.sleep(0.05)
            sideline.close()
            return verdict

        # Only a server that has the app can say that this caller has no lease.
        with ThreadPoolExecutor(1) as thread:
            assert thread.submit(outlast_the_primary).result() == "lost"


def view(flags="slave", primary=1, role="slave", own_flags="master"):
    return SentinelView(
        (HOST, primary), {"flags": own_flags}, [{"name": "r", "flags": flags, "role-reported": role}]
    )


@pytest.mark.parametrize(
    ("views", "successors"),
    [
        ([view(), view(), view()], 1),
        ([view("s_down,slave"), view("s_down,slave")], 0),
        ([view(role="master"), view("s_down,slave"), view()], 0),
        # The one Sentinel that is cut off together with the primary.
        ([view("s_down,slave")], 1),
        ([view("s_down,slave"), view("s_down,slave", primary=2)], 1),
    ],
)
def test_a_replica_is_waited_for_until_most_sentinels_rule_it_out(views, successors):
    assert count_successors(views, 3) == successors


def test_no_primary_is_trusted_during_a_failover():
    with pytest.raises(NotServing, match="failover"):
        count_successors([view(), view(own_flags="master,failover_in_progress")], 3)


def owner_first(nodes, slot):
    return sorted(nodes, key=lambda node: nodes.index(node) != slot * 3 // SLOTS)


async def migrate(slot, source, target, nodes, midway):
    """As `redis-cli --cluster reshard` does it."""
    await target.ask("CLUSTER", "SETSLOT", slot, "IMPORTING", source.id)
    await source.ask("CLUSTER", "SETSLOT", slot, "MIGRATING", target.id)
    while keys := await source.ask("CLUSTER", "GETKEYSINSLOT", slot, 100):
        await source.ask("MIGRATE", HOST, target.port, "", 0, 5000, "KEYS", *(key.decode() for key in keys))
        await midway()
    for node in dict.fromkeys([target, source, *nodes]):
        await node.ask("CLUSTER", "SETSLOT", slot, "NODE", target.id)


async def test_an_app_follows_its_slot_to_another_node(fleet):
    nodes = await fleet.cluster()
    source, target, other = owner_first(nodes, SLOT)

    async def nothing_runs():
        with pytest.raises(Rejected, match="is moving the app's slot"):
            async with connect(other.url):
                pass

    async with hosted(logging_app(), other.url), connect(target.url) as caller, under_load(caller):
        await migrate(SLOT, source, target, nodes, nothing_runs)
    assert not await source.ask("CLUSTER", "COUNTKEYSINSLOT", SLOT)
    assert b"cluster_stats_messages_publish_received" not in await other.ask("CLUSTER", "INFO")

    async def apps_are_found():
        assert await ask_once(other.url, "SMEMBERS", APPS_KEY) == [b"test"]

    slot = key_slot(APPS_KEY.encode())
    await migrate(slot, *owner_first(nodes, slot)[:2], nodes, apps_are_found)


async def test_a_cluster_fails_over_from_the_very_node_in_the_url(fleet):
    nodes = await fleet.cluster()
    owner = owner_first(nodes, SLOT)[0]
    await fleet.cluster_replica(owner, nodes)
    async with hosted(logging_app(), owner.url) as fabric, under_load(fabric):
        owner.kill()
