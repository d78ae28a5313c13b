"""`reach run`."""

import asyncio
import signal
from contextlib import AsyncExitStack
from pathlib import Path

from reach_fabric.actors import keeper
from reach_fabric.actors.launch import launch
from reach_fabric.actors.ray_runtime import runtime
from reach_fabric.cli.entrance import gateway_url, show_entrance
from reach_fabric.cli.loading import load_app, load_env_file
from reach_fabric.cli.output import out, print_json
from reach_fabric.fabric.client.connect import data_folder
from reach_fabric.fabric.store.server import shown
from reach_fabric.protocols.address import SYSTEM


async def serve(
    reference: str,
    redis: str | None,
    ray: str | None,
    data_dir: Path | None,
    env_file: Path | None,
    as_json: bool,
) -> int:
    load_env_file(env_file)
    app, folder, stopping = load_app(reference), data_folder(data_dir), asyncio.Event()
    async with launch(app.plan(), redis, ray, data_dir) as fabric, AsyncExitStack() as stack:
        if runtime.is_local and not keeper.find(folder, "ray"):
            # For `reach reload` to find.
            stack.enter_context(keeper.recorded(folder, "ray", keeper.Record(*runtime.entrance())))
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)
        addresses = sorted(queue.address for queue in (await fabric.overview()).queues)
        if as_json:
            print_json(
                {
                    "app": app.name,
                    "redis_url": shown(fabric.redis_url),
                    "addresses": addresses,
                    "gateway": gateway_url(app),
                }
            )
        else:
            own = ", ".join(address for address in addresses if not address.startswith(SYSTEM))
            out.print(f"{app.name} is running: {own}. Stop it with Ctrl-C.")
            show_entrance(gateway_url(app), folder)
        await stopping.wait()
        # A second signal ends the process at once, which loses nothing.
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().remove_signal_handler(number)
    return 0
