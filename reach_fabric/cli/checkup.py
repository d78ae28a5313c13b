"""The work of `reach doctor`."""

import asyncio
import os
import re
import shutil
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

from reach_fabric.actors.checkup import check_ray
from reach_fabric.actors.private_redis import find_server, has_data, is_in_use
from reach_fabric.adapters.channels.registry import plan_channels
from reach_fabric.adapters.config_file import load_config
from reach_fabric.adapters.history.checkup import check_history
from reach_fabric.cli.loading import load_app, load_env_file
from reach_fabric.cli.output import out, print_json
from reach_fabric.fabric.client.connect import URL_FILE, data_folder, find_redis_url, given_redis_url
from reach_fabric.fabric.store.checkup import check_redis
from reach_fabric.fabric.telemetry.checkup import check_exporters
from reach_fabric.protocols.config import Config
from reach_fabric.protocols.errors import ConfigError
from reach_fabric.protocols.findings import Finding
from reach_fabric.protocols.wording import inert

_HAS_PROBLEM = 1
_LITTLE_DISK = 2**30
_ANY_APP = "doctor"
_STYLES = {"ok": "green", "warning": "yellow", "problem": "red"}


def _check_config(reference: str | None) -> tuple[Finding, str, Config]:
    """Also the app's name and its config, as far as they could be loaded."""
    name, config = _ANY_APP, Config()
    try:
        if reference:
            with redirect_stdout(sys.stderr):
                app = load_app(reference)
            name, config = app.name, load_config(app.config)
            addresses = len(app._plan(config, app.agents, plan_channels(config, app._adapters)).hosted)
            return Finding("config", "ok", f"{name} loads, with {addresses} address(es)"), name, config
        config = load_config(None)
        channels = len(plan_channels(config, {}))
        return Finding("config", "ok", f"it loads, with {channels} channel(s)"), name, config
    except ConfigError as error:
        is_own = not reference and "no adapter is called" in str(error)
        hint = " If the app defines it, run `reach doctor MODULE:APP`." if is_own else ""
        return Finding("config", "problem", f"{error}{hint}"), name, config
    except Exception as error:
        cause = f"loading {reference} raises {type(error).__name__}: {error}"
        return Finding("config", "problem", f"{cause}. `reach run` shows the traceback."), name, config


def _check_server() -> Finding:
    check = "redis server"
    try:
        program = find_server()
        said = subprocess.run([program, "--version"], capture_output=True, text=True, timeout=10).stdout
    except ConfigError as error:
        return Finding(check, "problem", str(error))
    except (OSError, subprocess.TimeoutExpired):
        said = ""
    if not (version := re.search(r"v=((\d+)\S*)", said)):
        return Finding(check, "problem", f"{program} does not run. Install it again.")
    if int(version[2]) < 7:
        return Finding(check, "problem", f"{program} is version {version[1]}. Install 7.0 or newer.")
    return Finding(check, "ok", f"{program} is version {version[1]}")


def _check_folder(folder: Path) -> Finding:
    check, cure = "data folder", "Choose another with --data-dir or REACH_DATA_DIR."
    nearest = next(path for path in (folder / "redis", folder, *folder.parents) if os.path.lexists(path))
    if not (nearest.is_dir() and os.access(nearest, os.R_OK | os.W_OK | os.X_OK)):
        return Finding(check, "problem", f"{nearest} is not a folder that this user can write to. {cure}")
    free = shutil.disk_usage(nearest).free
    room = f"{folder} has {free / 2**30:.1f} GiB free"
    if free < _LITTLE_DISK:
        return Finding(check, "warning", f"{room}, and Redis stops when its log cannot grow. {cure}")
    return Finding(check, "ok", room)


async def examine(
    reference: str | None,
    redis: str | None,
    ray: str | None,
    data_dir: Path | None,
    env_file: Path | None,
    as_json: bool,
) -> int:
    load_env_file(env_file)
    loaded, name, config = _check_config(reference)
    findings, url, folder = [loaded], given_redis_url(redis), data_folder(data_dir)
    if not url:
        findings += [_check_server(), usable := _check_folder(folder)]
        is_ours = usable.status != "problem" and has_data(folder)
        if is_ours and (folder / URL_FILE).exists() and is_in_use(folder):
            url = find_redis_url(None, folder)
    exporters = asyncio.create_task(asyncio.to_thread(check_exporters))
    if url:
        relaxed = config.durability == "relaxed"
        findings += await check_redis(url, name, relaxed=relaxed, memory=config.limits.memory)
    is_usable = not any(found.status == "problem" and found.check.startswith("redis") for found in findings)
    findings += await check_history(url if is_usable else None, name, config.history)
    address = ray or os.environ.get("RAY_ADDRESS") or "local"
    if address == "local":
        findings.append(Finding("ray", "ok", "no address is given, so a run starts a local one"))
    else:
        findings += await check_ray(address, url, name)
    findings += await exporters
    _show(findings, as_json)
    return _HAS_PROBLEM if any(finding.status == "problem" for finding in findings) else 0


def _show(findings: list[Finding], as_json: bool) -> None:
    if as_json:
        return print_json({"checks": findings})
    width = max(len(finding.check) for finding in findings)
    for finding in findings:
        out.print(f"{finding.status:8}", style=_STYLES[finding.status], end="")
        out.print(inert(f"{finding.check:{width}}  {' '.join(finding.message.split())}"))
    return None
