"""A private Redis or a local Ray that stays when `reach deploy` returns: a background process holds each.

While it runs, a holder leaves a record in the data folder, by which later commands find it.
"""

import asyncio
import fcntl
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from pathlib import Path
from typing import Literal

import msgspec
import psutil

from reach_fabric.actors.private_redis import private_folder, private_redis
from reach_fabric.actors.ray_runtime import runtime
from reach_fabric.protocols.errors import ConfigError

Kept = Literal["redis", "ray"]

KEPT: tuple[Kept, ...] = ("ray", "redis")

_PATIENCE = 60


class Record(msgspec.Struct, frozen=True):
    address: str
    token: str | None = None
    keeper: int | None = None
    """The background process, or None if a command in the foreground holds it."""


@contextmanager
def recorded(folder: Path, kept: Kept, record: Record) -> Iterator[None]:
    """The lock shows that its writer lives."""
    with (private_folder(folder / "running") / kept).open("a+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.truncate(0)
        file.write(msgspec.json.encode(record))
        file.flush()
        try:
            yield
        finally:
            file.truncate(0)


def find(folder: Path, kept: Kept) -> Record | None:
    with suppress(FileNotFoundError), (folder / "running" / kept).open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return msgspec.json.decode(written, type=Record) if (written := file.read()) else None
    return None


def ensure(folder: Path, kept: Kept, listen: str | None = None) -> tuple[Record, bool]:
    """The record, and whether this call started it. It blocks."""
    if record := find(folder, kept):
        if not record.keeper:
            raise ConfigError(f"`reach run` is using the data folder {folder}. Stop it with Ctrl-C first.")
        return record, False
    log_path = private_folder(folder / "running") / f"{kept}.log"
    with log_path.open("wb") as log:
        keeper = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(folder), kept, listen or ""],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=folder,
            start_new_session=True,
        )
    while not (record := find(folder, kept)):
        if keeper.poll() is not None:
            raise ConfigError(log_path.read_text(errors="replace").strip())
        time.sleep(0.02)
    return record, True


def end(folder: Path, kept: Kept) -> bool:
    """Whether there was one to end. It blocks until that has."""
    record = find(folder, kept)
    if not (record and record.keeper):
        return False
    with suppress(psutil.NoSuchProcess):
        keeper, give_up_at = psutil.Process(record.keeper), time.monotonic() + _PATIENCE
        keeper.terminate()
        while keeper.status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > give_up_at:
                keeper.kill()
            time.sleep(0.02)
    return True


async def _keep(folder: Path, kept: Kept, listen: str | None) -> None:
    stopping = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    async with AsyncExitStack() as stack:
        if kept == "redis":
            record = Record((await stack.enter_async_context(private_redis(folder, listen=listen))).url)
        else:
            await stack.enter_async_context(runtime.use(None))
            record = Record(*runtime.entrance())
        stack.enter_context(recorded(folder, kept, msgspec.structs.replace(record, keeper=os.getpid())))
        # A Ray that has lost a part is given up, so that the next deploy starts a whole one.
        while not stopping.is_set() and (kept == "redis" or runtime.is_whole()):
            with suppress(TimeoutError):
                await asyncio.wait_for(stopping.wait(), 0.5)


if __name__ == "__main__":
    try:
        asyncio.run(_keep(Path(sys.argv[1]), "ray" if sys.argv[2] == "ray" else "redis", sys.argv[3] or None))
    except ConfigError as error:
        sys.exit(str(error))
