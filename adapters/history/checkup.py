"""What `reach doctor` and `reach status` say of the archive."""

import asyncio
from contextlib import suppress
from datetime import timedelta

from reach_fabric.fabric.history.files import Files
from reach_fabric.fabric.store.archive import archive_status
from reach_fabric.fabric.store.server import deployed_apps
from reach_fabric.fabric.store.store import Store
from reach_fabric.protocols.errors import ReachError
from reach_fabric.protocols.findings import Finding
from reach_fabric.protocols.history import ArchiveStatus, HistorySettings
from reach_fabric.protocols.wording import clip, duration

_PATIENCE = 10


def judge_archive(status: ArchiveStatus, check: str = "history") -> Finding:
    waiting = f"{status.waiting:,} items wait, the oldest for {duration(timedelta(seconds=status.lag))}"
    if status.stalled or status.error:
        why = status.error or "the archiver is not running, or cannot keep up"
        cure = "Redis keeps them, and refuses work once it is full. Mend the cause, or turn history off."
        return Finding(check, "problem" if status.stalled else "warning", f"{waiting} ({why}). {cure}")
    return Finding(check, "ok", f"{status.rows:,} rows archived" + (f"; {waiting}" if status.waiting else ""))


async def check_history(url: str | None, app: str, settings: HistorySettings) -> list[Finding]:
    """The storage that the config names, and the archive of `app`, or else of each app that is deployed."""
    findings = [await _check_storage(files)] if not (files := Files.at(settings, "", app)).is_local else []
    # Another check says what is wrong with Redis.
    with suppress(ReachError):
        deployed = await deployed_apps(url) if url else []
        for name in [app] if app in deployed else deployed:
            store = Store(url or "", name, patient=False, on_notice=lambda _: None, on_reconnect=lambda: None)
            await store.open()
            try:
                if status := await archive_status(store):
                    findings.append(
                        judge_archive(status, f"history of {name}" if deployed[1:] else "history")
                    )
            finally:
                await store.link.close()
    return findings


async def _check_storage(files: Files) -> Finding:
    check, cure = "history storage", "Check history.url, history.endpoint and the credentials."
    try:
        await asyncio.wait_for(asyncio.to_thread(files.require_bucket), _PATIENCE)
    except Exception as error:
        return Finding(
            check, "problem", f"{files.root}: {clip(str(error), 200) or type(error).__name__}. {cure}"
        )
    return Finding(check, "ok", f"{files.root} can be listed")
