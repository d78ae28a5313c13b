"""A Redis of the app's own: on disk, closed to all but its own users, and gone when its owner is."""

import asyncio
import fcntl
import logging
import os
import platform
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import psutil

from reach_fabric.fabric.client.connect import URL_FILE, data_folder
from reach_fabric.fabric.store.scrubbing import keep_scrubbing, scrub_log
from reach_fabric.protocols.errors import ConfigError

logger = logging.getLogger("reach_fabric")

_LONGEST_SOCKET_PATH = 100
_USUAL_PORT = "6379"
_CACHED_LOG = 2**20
_LAST_OWNERS_EXIT = 30
"""Seconds to wait for the Redis of a killed run to finish closing its files."""
# The shell becomes the server, and a child of it ends the server once our end of the pipe closes.
_TIED_TO_STDIN = 'exec 3<&0; (read _ <&3; kill $$) & exec "$@"'
_INSTALL_COMMANDS = {
    "brew": "brew install redis",
    "apt-get": "sudo apt-get install redis-server",
    "dnf": "sudo dnf install valkey",
    "pacman": "sudo pacman -S valkey",
    "apk": "sudo apk add redis",
    "zypper": "sudo zypper install redis",
}


def find_server() -> str:
    folders = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    for name in ("redis-server", "valkey-server"):
        if found := shutil.which(name, path=folders):
            return found
    usual = (
        _INSTALL_COMMANDS["brew"]
        if platform.system() == "Darwin"
        else "conda install -c conda-forge redis-server"
    )
    install = next((command for tool, command in _INSTALL_COMMANDS.items() if shutil.which(tool)), usual)
    raise ConfigError(
        f"no Redis server (7.0 or newer) is installed. Install one with `{install}`, "
        "or set REACH_REDIS_URL to use one that runs elsewhere."
    )


@contextmanager
def _locked(folder: Path) -> Iterator[int]:
    """The server inherits the lock, so a folder is free only when its last Redis has really gone."""
    with (folder / "lock").open("a+") as lock:
        give_up_at = time.monotonic() + _LAST_OWNERS_EXIT
        while True:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                lock.seek(0)
                owner = lock.read().strip()
                if (owner.isdigit() and _is_alive(int(owner))) or time.monotonic() > give_up_at:
                    raise ConfigError(
                        f"the data folder {folder} is in use by another run (process {owner}). "
                        "Stop that run, reach it with connect(), or give this one another folder "
                        "with data_dir= or REACH_DATA_DIR."
                    ) from None
                time.sleep(0.05)
        lock.truncate(0)
        lock.write(str(os.getpid()))
        lock.flush()
        yield lock.fileno()


def private_folder(folder: Path) -> Path:
    """Only a folder of our own is closed to others: the user's data folder may hold anything."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o700)
        (folder / ".gitignore").write_text("*\n")
    except OSError as error:
        raise ConfigError(f"cannot use {folder.parent} as the data folder: {error}") from None
    return folder


def made_data_folder(given: str | os.PathLike[str] | None) -> Path:
    """A new one is closed to others and to git, since the token, a key and the history go in it."""
    if not (folder := data_folder(given)).exists():
        # Whatever needs the folder says why it cannot be made.
        with suppress(ConfigError):
            private_folder(folder)
    return folder


def has_data(folder: Path) -> bool:
    return (folder / "redis").is_dir()


def is_in_use(folder: Path) -> bool:
    with (folder / "lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _free_port(host: str, preferred: int) -> int:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with suppress(OSError), socket.create_server((host, preferred), family=family):
        return preferred
    with socket.create_server((host, 0), family=family) as listener:
        return int(listener.getsockname()[1])


def _is_alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class PrivateRedis:
    """Its methods block."""

    process: subprocess.Popen[bytes]

    def __init__(self, folder: Path, *, durable: bool = True, listen: str | None = None) -> None:
        """With `listen`, other machines reach it at that address of this one, with a password."""
        self._folder, self._durable, self._listen, self._cleanup = folder, durable, listen, ExitStack()
        self._network, self._password = "port 0\n", ""

    def start(self) -> None:
        self._server, folder = find_server(), self._folder
        with ExitStack() as cleanup:
            own = private_folder(folder / "redis")
            self._lock = cleanup.enter_context(_locked(folder))
            self._socket = own / "socket"
            if len(os.fsencode(self._socket)) > _LONGEST_SOCKET_PATH:
                self._socket = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))) / "socket"
            self.url = f"unix://{quote(str(self._socket))}"
            if self._listen:
                self._open_to_network(own, self._listen)
            cleanup.callback(self._end)
            self.launch()
            # It may hold the password, so only a link stands where others can look.
            (own / "url").write_text(self.url, "utf-8")
            (folder / URL_FILE).unlink(missing_ok=True)
            (folder / URL_FILE).symlink_to("redis/url")
            cleanup.callback((folder / URL_FILE).unlink, missing_ok=True)
            self._cleanup = cleanup.pop_all()

    def _open_to_network(self, own: Path, host: str) -> None:
        """The password and the port are kept, so that clients' URLs hold across restarts."""
        door = own / "door"
        password, port = door.read_text().split() if door.exists() else (secrets.token_hex(32), _USUAL_PORT)
        self._password, port = password, str(_free_port(host, int(port)))
        door.write_text(f"{password} {port}")
        self._network = f"bind {host}\nport {port}\nrequirepass {password}\n"
        self.url = f"redis://:{password}@{f'[{host}]' if ':' in host else host}:{port}"

    def launch(self) -> None:
        own = self._folder / "redis"
        settings = {
            "unixsocket": self._socket,
            "unixsocketperm": 600,
            "dir": own,
            "save": "",
            "appendonly": "yes" if self._durable else "no",
            "appendfsync": "always",
            # A log of plain commands opens in any version of Redis or Valkey, and a snapshot does not.
            "aof-use-rdb-preamble": "no",
            # At the default of 64 MB, a busy app would never stop rewriting its log.
            "auto-aof-rewrite-min-size": "512mb",
            "maxmemory": psutil.virtual_memory().total // 4,
            "maxmemory-policy": "noeviction",
        }
        arguments = [word for name, value in settings.items() for word in (f"--{name}", str(value))]
        # In a file, since any user can read a process's arguments.
        (own / "network.conf").write_text(self._network)
        with (own / "log").open("wb") as log:
            self.process = subprocess.Popen(
                ["sh", "-c", _TIED_TO_STDIN, "sh", self._server, own / "network.conf", *arguments],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[self._lock],
                start_new_session=True,
            )
        while not self._answers():
            if self.process.poll() is not None:
                last_lines = "\n".join((own / "log").read_text(errors="replace").splitlines()[-5:])
                raise ConfigError(f"Redis could not start on {own}:\n{last_lines}")
            time.sleep(0.005)

    def _answers(self) -> bool:
        """While it loads its data, it answers with an error."""
        with socket.socket(socket.AF_UNIX) as probe, suppress(OSError):
            probe.settimeout(1)
            probe.connect(str(self._socket))
            if self._password:
                probe.sendall(f"AUTH {self._password}\r\n".encode())
                probe.recv(16)
            probe.sendall(b"PING\r\n")
            return probe.recv(16).startswith(b"+PONG")
        return False

    def _end(self) -> None:
        if process := getattr(self, "process", None):
            process.terminate()
            # The whole group, or its watcher would outlive it and signal a reused process id.
            with suppress(subprocess.TimeoutExpired):
                process.wait(_LAST_OWNERS_EXIT)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, 9)
            process.communicate()

    def uncache_log(self) -> int:
        """The log is read only after a restart, and caching it makes every write take new memory.

        Returns about how many MiB it has.
        """
        size = 0
        for path in (
            self._folder.glob("redis/appendonlydir/*.incr.aof") if hasattr(os, "posix_fadvise") else ()
        ):
            with suppress(OSError), path.open("rb") as log:
                if (written := os.fstat(log.fileno()).st_size - _CACHED_LOG) > 0:
                    os.posix_fadvise(log.fileno(), 0, written, os.POSIX_FADV_DONTNEED)
                    size += written
        return size // 2**20

    def restart(self) -> None:
        self._end()
        self.launch()

    def stop(self) -> None:
        self._cleanup.close()


async def _look_after(redis: PrivateRedis, stopping: asyncio.Event) -> None:
    size = last_size = 0
    while True:
        with suppress(TimeoutError):
            await asyncio.wait_for(stopping.wait(), 0.1 if size != last_size else 0.5)
            return
        if redis.process.poll() is None:
            last_size, size = size, await asyncio.to_thread(redis.uncache_log)
        else:
            logger.warning("the private Redis died; starting it again")
            try:
                await asyncio.to_thread(redis.restart)
            except ConfigError as error:
                logger.error("%s", error)
                await asyncio.sleep(2)


@asynccontextmanager
async def private_redis(
    folder: Path, *, durable: bool = True, listen: str | None = None
) -> AsyncIterator[PrivateRedis]:
    redis, stopping = PrivateRedis(folder, durable=durable, listen=listen), asyncio.Event()
    await asyncio.to_thread(redis.start)
    keeper = asyncio.create_task(_look_after(redis, stopping))
    scrubber = asyncio.create_task(keep_scrubbing(redis.url)) if durable else None
    try:
        yield redis
        if scrubber:
            scrubber.cancel()
            await scrub_log(redis.url)
    finally:
        if scrubber:
            scrubber.cancel()
        stopping.set()
        await keeper
        await asyncio.to_thread(redis.stop)
