"""`reach run`."""

import asyncio
import importlib
import signal
import sys
from pathlib import Path

from reach_fabric.app import App
from reach_fabric.cli.output import out, print_json
from reach_fabric.fabric.store.server import shown
from reach_fabric.protocols.errors import ConfigError
from reach_fabric.protocols.wording import suggest


def load_app(reference: str) -> App:
    """`package.module:name` or `path/to/file.py:name`. The name may be left out if there is one app."""
    place, _, name = reference.partition(":")
    folder, module_name = (Path(place).parent, Path(place).stem) if place.endswith(".py") else (Path(), place)
    if not all(part.isidentifier() for part in module_name.replace("-", "_").split(".")):
        raise ConfigError(f"{reference!r} does not name an app: write MODULE:APP or FILE.py:APP")
    sys.path.insert(0, str(folder.absolute()))
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise
        raise ConfigError(f"there is no module {module_name!r} in {folder.absolute()} or installed") from None
    apps = {key: value for key, value in vars(module).items() if isinstance(value, App)}
    if not name and len(apps) == 1:
        return next(iter(apps.values()))
    if name not in apps:
        raise ConfigError(
            f"{module_name} has no App called {name or 'app'!r}. {suggest(name or 'app', apps)}"
        )
    return apps[name]


async def serve(
    reference: str, redis: str | None, ray: str | None, data_dir: Path | None, as_json: bool
) -> int:
    app, stopping = load_app(reference), asyncio.Event()
    async with app.run(redis, ray, data_dir) as fabric:
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)
        addresses = sorted(queue.address for queue in (await fabric.overview()).queues)
        if as_json:
            print_json({"app": app.name, "redis_url": shown(fabric.redis_url), "addresses": addresses})
        else:
            out.print(f"{app.name} is running: {', '.join(addresses)}. Stop it with Ctrl-C.")
        await stopping.wait()
        # A second signal ends the process at once, which loses nothing.
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().remove_signal_handler(number)
    return 0
