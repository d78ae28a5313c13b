"""Deleting the snapshots whose time is up, and taking erased people out of the rest. The store says when."""

import asyncio

from reach_fabric.fabric.audiences import snapshots
from reach_fabric.fabric.history.files import UNFINISHED, files_of
from reach_fabric.fabric.session import Session
from reach_fabric.fabric.store.campaigns import snapshot_times


async def tidy(session: Session) -> None:
    store, files = session.store, files_of(session)
    is_freezing, erasures = await store.call("expire_campaigns")
    erased_at = dict(zip(erasures[::2], map(int, erasures[1::2]), strict=True))
    names = list(await asyncio.to_thread(files.list, snapshots.FOLDER))
    times = await snapshot_times(store, list(map(snapshots.campaign_of, names)))
    for name in names:
        as_of = times.get(snapshots.campaign_of(name))
        if as_of is None:
            if not (is_freezing and name.endswith(UNFINISHED)):
                await asyncio.to_thread(files.remove, name)
        # Whoever was erased before that time and is in it has been added again.
        elif tombstones := [tombstone for tombstone, at in erased_at.items() if at >= as_of]:
            await asyncio.to_thread(snapshots.erase, files, name, store.link.prefix, tombstones)
    # A snapshot that is still being written may have them too.
    await store.call("end_tidying", [] if is_freezing else erasures)
