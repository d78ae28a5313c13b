"""Valkey in place of Redis."""

import shutil

from tests.store.fleet import SYNCED, Fleet
from tests.store.load import hosted, logging_app, under_load


def valkey_fleet(folder):
    program = shutil.which("valkey-server")
    assert program, "valkey-server is not on PATH: run `make test-system`"
    return Fleet(folder, program)


async def test_work_goes_on_through_a_kill_and_a_restart(tmp_path):
    with valkey_fleet(tmp_path) as fleet:
        valkey = await fleet.server(*SYNCED)
        assert b"valkey_version" in await valkey.ask("INFO")
        async with hosted(logging_app(), valkey.url) as fabric, under_load(fabric):
            valkey.kill()
            await valkey.start()


async def test_work_goes_on_through_a_failover(tmp_path):
    with valkey_fleet(tmp_path) as fleet:
        primary = await fleet.server(*SYNCED)
        await fleet.replica(primary, *SYNCED)
        async with hosted(logging_app(), await fleet.sentinels(primary, 1)) as fabric, under_load(fabric):
            primary.kill()
