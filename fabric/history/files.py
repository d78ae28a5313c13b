"""An app's files, in a local folder or in object storage. Every method blocks."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from reach_fabric.protocols.errors import ConfigError
from reach_fabric.protocols.history import HistorySettings
from reach_fabric.protocols.identity import random_id

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

    from reach_fabric.fabric.session import Session

UNFINISHED = ".partial"
"""The suffix of a local file until it is whole."""
_ABANDONED_AFTER = 3600


class Stat(NamedTuple):
    size: int
    modified: float


@dataclass(frozen=True)
class Files:
    root: str
    endpoint: str | None = None
    region: str | None = None
    scratch_prefix: str = "reach-files-"

    @classmethod
    def at(cls, settings: HistorySettings, data_dir: str, app: str) -> "Files":
        url = (settings.url or "files").removeprefix("file://")
        if "://" not in url:
            return cls(str(Path(data_dir, Path(url).expanduser(), app).absolute()))
        return cls(f"{url.rstrip('/')}/{app}", settings.endpoint, settings.region)

    @property
    def is_local(self) -> bool:
        return "://" not in self.root

    @property
    def _remote(self) -> Any:
        return file_system(self.root.partition("://")[0], self.endpoint, self.region, os.getpid())

    def url(self, name: str) -> str:
        return f"{self.root}/{name}"

    def put(self, local: str | Path, name: str) -> None:
        """Move a file in. Readers see all of it or none, and so does whoever comes after a power cut."""
        if not self.is_local:
            self._remote.put_file(str(local), self.url(name))
            Path(local).unlink()
            return
        target = Path(self.url(name))
        _make_folder(target.parent)
        partial = target.with_name(f".{random_id()}{UNFINISHED}")
        try:
            shutil.move(local, partial)
            _sync(partial)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
        _sync(target.parent)

    def get(self, name: str, local: str | Path) -> None:
        with self.open(name) as source, Path(local).open("wb") as copy:
            shutil.copyfileobj(source, copy)

    def open(self, name: str) -> IO[bytes]:
        return Path(self.url(name)).open("rb") if self.is_local else self._remote.open(self.url(name))

    def exists(self, name: str) -> bool:
        return Path(self.url(name)).exists() if self.is_local else bool(self._remote.exists(self.url(name)))

    def remove(self, *names: str) -> None:
        for url in map(self.url, names):
            with suppress(FileNotFoundError):
                Path(url).unlink() if self.is_local else self._remote.rm_file(url)

    def remove_empty_folder(self, name: str) -> None:
        if self.is_local:
            with suppress(OSError):
                Path(self.url(name)).rmdir()

    def require_bucket(self) -> None:
        """Unlike a listing, which finds nothing in one, it raises if the bucket is missing."""
        scheme, _, path = self.root.partition("://")
        try:
            self._remote.info(f"{scheme}://{path.partition('/')[0]}")
        except FileNotFoundError:
            raise ConfigError("there is no such bucket") from None

    def list(self, folder: str) -> dict[str, Stat]:
        """By name from the root, at any depth."""
        if self.is_local:
            return dict(self._walk(folder))
        start = len(self._remote._strip_protocol(self.root)) + 1
        found = self._remote.find(self.url(folder), detail=True)
        return {
            path[start:]: Stat(info["size"], _modified(self._remote, info)) for path, info in found.items()
        }

    def _walk(self, folder: str) -> Iterator[tuple[str, Stat]]:
        with suppress(FileNotFoundError), os.scandir(self.url(folder)) as entries:
            for entry in entries:
                if entry.is_dir():
                    yield from self._walk(f"{folder}/{entry.name}")
                    continue
                with suppress(FileNotFoundError):
                    stat = entry.stat()
                    yield f"{folder}/{entry.name}", Stat(stat.st_size, stat.st_mtime)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix=self.scratch_prefix) as folder:
            yield Path(folder)

    def clear_scratch(self) -> None:
        """What a killed process has left under this `scratch_prefix`."""
        for folder in Path(tempfile.gettempdir()).glob(f"{self.scratch_prefix}*"):
            with suppress(OSError):
                if folder.stat().st_mtime < time.time() - _ABANDONED_AFTER:
                    shutil.rmtree(folder)

    @contextmanager
    def duckdb(self, threads: int | None = None) -> Iterator["DuckDBPyConnection"]:
        import duckdb

        with self.scratch() as spill:
            config: dict[str, Any] = {
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "temp_directory": str(spill),
            }
            if threads:
                # It works in an actor's background, and would otherwise keep in memory all that it has read.
                config |= {"threads": threads, "enable_external_file_cache": False}
            with duckdb.connect(config=config) as db:
                db.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
                if not self.is_local:
                    db.register_filesystem(self._remote)
                yield db


def files_of(session: "Session") -> Files:
    return Files.at(session.settings.history, session.settings.data_dir, session.store.app)


@cache
def file_system(scheme: str, endpoint: str | None = None, region: str | None = None, process: int = 0) -> Any:
    """One for each `process`, since it does not survive a fork. Others write too, so it keeps no listings."""
    import fsspec  # type: ignore[import-untyped]

    options: dict[str, Any] = {"use_listings_cache": False, "skip_instance_cache": True}
    if scheme == "s3":
        options |= {"endpoint_url": endpoint, "client_kwargs": {"region_name": region} if region else {}}
    try:
        return fsspec.filesystem(scheme, **options)
    except ImportError as error:
        cure = "install reach-fabric[s3]" if scheme == "s3" else str(error)
        raise ConfigError(f"history.url: {scheme}:// needs another package: {cure}") from None
    except ValueError:
        raise ConfigError(
            f"history.url: no storage is called {scheme}://. Write s3:// or a folder."
        ) from None


def _modified(remote: Any, info: dict[str, Any]) -> float:
    return float((info.get("LastModified") or remote.modified(info["name"])).timestamp())


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync(folder.parent)
