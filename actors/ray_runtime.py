"""Ray for one run: the one this process already uses, a cluster, or a local one that stays on loopback."""

import asyncio
import glob
import logging
import os
import secrets
import subprocess
import sys
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import psutil

from reach_fabric.actors.output import Relay
from reach_fabric.protocols.errors import ConfigError
from reach_fabric.protocols.loopback import is_loopback

_LOCAL_ENVIRONMENT = {
    # Despite its name, this keeps Ray on loopback on Linux too, and skips its look-up of a route outside.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # Under `uv run`, every worker would otherwise build an environment of its own.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",
    # By default every actor yields the CPU to any other process, which a waiting caller feels.
    "RAY_worker_niceness": "0",
}
# Ray reads its token once in a process, so every local run here uses the same.
_TOKEN = secrets.token_hex(32)


@dataclass(frozen=True)
class Shipment:
    """A folder of code, which Ray copies to every node, leaving out what git ignores."""

    code: Path
    without: Sequence[Path]

    def runtime_env(self) -> dict[str, Any]:
        code, without = self.code.resolve(), [path.resolve() for path in self.without]
        excludes = [
            f"/{glob.escape(str(path.relative_to(code)))}" for path in without if code in path.parents
        ]
        return {"working_dir": str(code), "excludes": excludes}


class RayRuntime:
    """Shared by the runs of a process. Ray dies with the thread that started it, so it has one to itself."""

    def __init__(self) -> None:
        self.is_local = False
        self.relay: Relay | None = None
        """None if the program started Ray itself, and so has Ray's own handling of output."""
        self._users = 0
        self._cleanup = ExitStack()
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="reach-ray")

    @asynccontextmanager
    async def use(
        self, address: str | None, token: str | None = None, shipment: Shipment | None = None
    ) -> AsyncIterator["RayRuntime"]:
        """`token` is that of another process's local Ray."""
        loop = asyncio.get_running_loop()
        try:
            await loop.run_in_executor(self._thread, self._enter, address, token, shipment)
            yield self
        finally:
            await loop.run_in_executor(self._thread, self._leave)

    def _enter(self, address: str | None, token: str | None, shipment: Shipment | None) -> None:
        self._users += 1
        if "ray" in sys.modules and sys.modules["ray"].is_initialized():
            return
        if address is None or address == "local":
            self._start_local()
        else:
            self._join(address, token, shipment)

    def _leave(self) -> None:
        self._users = max(self._users - 1, 0)
        if not self._users:
            self.is_local, self.relay = False, None
            self._cleanup.close()

    def node_address(self) -> str | None:
        """Where the cluster's other nodes reach this machine; None if it is on loopback."""
        import ray

        address: str = ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
        return None if is_loopback(address) else address

    def entrance(self) -> tuple[str, str]:
        """The local Ray's address and token, for another process of this user's."""
        import ray

        return ray.get_runtime_context().gcs_address, os.environ["RAY_AUTH_TOKEN"]

    def is_whole(self) -> bool:
        """Whether the local Ray has the processes that it cannot do without."""
        return not {"gcs_server", "raylet"} & {kind for kind, _ in _node().dead_processes()}

    def log_folder(self) -> str:
        return str(_node().get_logs_dir_path())

    def _join(self, address: str, token: str | None, shipment: Shipment | None) -> None:
        if token:
            self._stay_on_loopback(token)
        from ray.exceptions import RayError, RuntimeEnvSetupError

        try:
            self._init(address=address, runtime_env=shipment and shipment.runtime_env())
        except RuntimeEnvSetupError as error:
            raise ConfigError(
                f"cannot ship {shipment and shipment.code}: {error}\nLeave files out with a .rayignore."
            ) from None
        except (ConnectionError, ValueError, RayError) as error:
            raise ConfigError(f"cannot join Ray at {address}: {error}") from None

    def _init(self, **options: Any) -> None:
        import ray

        self.relay = Relay()
        self._cleanup.enter_context(mock.patch("ray._private.worker.print_to_stdstream", self.relay))
        self._cleanup.callback(ray.shutdown)
        ray.init(logging_level=logging.ERROR, **options)

    def _stay_on_loopback(self, token: str) -> None:
        for name, value in {"RAY_AUTH_TOKEN": token, **_LOCAL_ENVIRONMENT}.items():
            self._cleanup.callback(_restore, name, os.environ.get(name))
            os.environ[name] = value
        from ray._private import ray_constants

        # If Ray was imported earlier, it has read those variables already.
        for constant in ("ENABLE_RAY_CLUSTER", "RAY_ENABLE_UV_RUN_RUNTIME_ENV"):
            self._cleanup.enter_context(mock.patch.object(ray_constants, constant, False))

    def _start_local(self) -> None:
        self._stay_on_loopback(os.environ.get("RAY_AUTH_TOKEN", _TOKEN))
        before = set(psutil.Process().children(recursive=True))
        # A signal to our whole group, as from `timeout`, would end Ray before the app has stopped, and the
        # stop would then wait a minute for it. Elsewhere than on Linux, the group is how Ray dies with us.
        apart = partial(subprocess.Popen, start_new_session=sys.platform == "linux")
        with (
            mock.patch("ray._private.services.ConsolePopen", apart),
            # The API server starts even with no dashboard, and probes cloud metadata addresses.
            mock.patch("ray._private.node.Node.start_api_server"),
        ):
            self._init(address="local", include_dashboard=False)
        self.is_local = True
        self._guard(set(psutil.Process().children(recursive=True)) - before)

    def _guard(self, started: set[psutil.Process]) -> None:
        """Ray's agents would outlive a killed driver by a minute. A shell ends them when our pipe closes."""
        agents = [str(process.pid) for process in started if _is_ray_agent(process)]
        guard = subprocess.Popen(
            ["sh", "-c", 'read _; kill -9 "$@"', "sh", *agents],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        # On a clean exit it goes first, before those process ids can be reused.
        self._cleanup.callback(guard.communicate)
        self._cleanup.callback(guard.kill)


def _node() -> Any:
    from ray._private import worker

    return worker._global_node


def _is_ray_agent(process: psutil.Process) -> bool:
    """Each renames itself some time after it starts."""
    try:
        words = " ".join(process.cmdline()[:3])
    except psutil.Error:
        return False
    return any(
        mark in words for mark in ("ray::DashboardA", "ray::RuntimeEnv", "/agent.py", "/agent/main.py")
    )


def _restore(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


runtime = RayRuntime()
