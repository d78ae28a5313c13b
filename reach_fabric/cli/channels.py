"""`reach channels`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from reach_fabric.cli.common import TASK_FAILED, AppName, AsJson, DataDir, EnvFile, RedisUrl, finish

if TYPE_CHECKING:
    from reach_fabric.adapters.channels.registry import ChannelPlan
    from reach_fabric.cli.place import Place
    from reach_fabric.fabric.client.fabric import Fabric
    from reach_fabric.protocols.config import Config
    from reach_fabric.protocols.health import QueueOverview

channels = typer.Typer(invoke_without_command=True)

Name = Annotated[str, typer.Argument(help="A channel's name.")]
_TEST_TEXT = "This is a test message from Reach Fabric."
_REPLAY_PATIENCE = 60


@channels.callback()
def show(
    context: typer.Context,
    redis: RedisUrl = None,
    data_dir: DataDir = None,
    app: AppName = None,
    as_json: AsJson = False,
) -> None:
    """Show each channel's health, or check one."""
    if context.invoked_subcommand is None:
        from reach_fabric.cli.place import Place

        finish(show_channels(Place(redis, data_dir, app), as_json), as_json)
    elif redis or data_dir or app or as_json:
        raise typer.BadParameter(f"put the options after `{context.invoked_subcommand}`")


@channels.command()
def check(
    name: Name,
    to: Annotated[
        str | None, typer.Option(help="An address on the channel, or person:ID from the config.")
    ] = None,
    text: Annotated[str, typer.Option(help="What to send.")] = _TEST_TEXT,
    probe: Annotated[bool, typer.Option("--probe", help="Send nothing: only try the credentials.")] = False,
    config: Annotated[Path | None, typer.Option(help="Default: the app's, or reach.yaml.")] = None,
    code: Annotated[
        str | None, typer.Option(metavar="MODULE:APP", help="An app with its own adapter or config.")
    ] = None,
    env_file: EnvFile = None,
    as_json: AsJson = False,
) -> None:
    """Send a test message straight to a channel's provider. The app need not be running."""
    finish(check_channel(name, to, None if probe else text, config, code, env_file, as_json), as_json)


@channels.command()
def replay(
    name: Name, redis: RedisUrl = None, data_dir: DataDir = None, app: AppName = None, as_json: AsJson = False
) -> None:
    """Have the running app read again the callbacks that it could not."""
    from reach_fabric.cli.place import Place

    finish(replay_callbacks(Place(redis, data_dir, app), name, as_json), as_json)


def _known(typed: str, names: list[str]) -> str:
    from reach_fabric.protocols.address import CHANNEL
    from reach_fabric.protocols.errors import Rejected
    from reach_fabric.protocols.wording import suggest

    if (name := typed.removeprefix(CHANNEL)) not in names:
        raise Rejected(f"no channel is called {name!r}. {suggest(name, names)}")
    return name


async def _row(fabric: "Fabric", name: str, queue: "QueueOverview") -> dict[str, Any]:
    from reach_fabric.fabric.client.explain import state_of
    from reach_fabric.fabric.store.upkeep import ChannelStore

    health = (await fabric.health()).get(queue.address)
    standing = await ChannelStore(fabric._session.store, name).standing()
    return {
        "channel": name,
        "state": state_of(queue),
        "success_rate": health and health.success_rate,
        "latency": health and health.latency,
        "quota_left": queue.quota_left,
        "wait": queue.wait,
        "open": queue.open,
        "deliveries": queue.deliveries,
        "awaited": standing.awaited,
        "unread_callbacks": standing.unread,
        "job_errors": {job.name: job.error for job in standing.jobs if job.error},
    }


async def show_channels(place: "Place", as_json: bool) -> int:
    from reach_fabric.cli.output import print_json
    from reach_fabric.protocols.address import CHANNEL

    async with place.open(even_if_stopped=True) as fabric:
        queues = {queue.address: queue for queue in (await fabric.overview()).queues}
        rows = [
            await _row(fabric, address.removeprefix(CHANNEL), queues[address])
            for address in sorted(queues)
            if address.startswith(CHANNEL)
        ]
    print_json(rows) if as_json else _show(rows)
    return 0


def _show(rows: list[dict[str, Any]]) -> None:
    from rich.table import Column, Table

    from reach_fabric.cli.output import out
    from reach_fabric.protocols.wording import inert

    if not rows:
        return out.print("This app has no channels.")
    table = Table(Column("channel", no_wrap=True), "state", box=None, pad_edge=False, padding=(0, 1, 0, 0))
    for heading in ("success", "latency", "quota", "open", "sent", "delivered", "failed"):
        table.add_column(heading, justify="right")
    for row in rows:
        counts = row["deliveries"]
        failed = sum(counts.get(state, 0) for state in ("failed", "timed_out", "blocked", "duplicate"))
        table.add_row(
            row["channel"],
            row["state"],
            "-" if row["success_rate"] is None else f"{row['success_rate']:.0%}",
            "-" if row["latency"] is None else f"{row['latency'] * 1000:,.1f} ms",
            *(
                "-" if count is None else f"{count:,}"
                for count in (
                    row["quota_left"],
                    row["open"],
                    counts.get("sent", 0),
                    counts.get("delivered"),
                    failed,
                )
            ),
        )
    out.print(table)
    for row in rows:
        name = row["channel"]
        for job, error in row["job_errors"].items():
            out.print(inert(f"{name}: its last {job} job had an error: {error}"))
        if unread := row["unread_callbacks"]:
            out.print(
                f"{name}: callbacks that could not be read: {unread}. Try `reach channels replay {name}`."
            )
    return None


def _address(to: str | None, plan: "ChannelPlan", config: "Config") -> str | None:
    from reach_fabric.protocols.address import PERSON
    from reach_fabric.protocols.errors import Rejected

    if to and to.startswith(PERSON):
        person = config.people.get(to.removeprefix(PERSON))
        addresses = person.addresses if person else {}
        if not (found := addresses.get(plan.name) or addresses.get(plan.profile.abilities.address or "")):
            raise Rejected(f"the config gives {to} no address on {plan.name}. Pass the address itself.")
        to = found
    try:
        if to is not None:
            plan.adapter.check_address(to)
    except ValueError as error:
        raise Rejected(f"--to: {error}") from None
    return to


def _plan(name: str, path: Path | None, code: str | None) -> tuple["ChannelPlan", "Config"]:
    from reach_fabric.adapters.channels.registry import plan_channels
    from reach_fabric.adapters.config_file import load_config
    from reach_fabric.cli.loading import load_app

    app = load_app(code) if code else None
    config = load_config(path or (app.config if app else None))
    plans = plan_channels(config, app._adapters if app else {})
    return plans[_known(name, list(plans))], config


async def check_channel(
    name: str,
    to: str | None,
    text: str | None,
    path: Path | None,
    code: str | None,
    env_file: Path | None,
    as_json: bool,
) -> int:
    from reach_fabric.cli.loading import load_env_file
    from reach_fabric.cli.output import out, print_json
    from reach_fabric.fabric.delivery.inbox import InboxChannel
    from reach_fabric.fabric.delivery.isolation import barrier
    from reach_fabric.fabric.delivery.trial import try_out
    from reach_fabric.protocols.content import Message
    from reach_fabric.protocols.errors import Rejected
    from reach_fabric.protocols.wording import inert

    load_env_file(env_file)
    plan, config = _plan(name, path, code)
    if plan.adapter is InboxChannel:
        raise Rejected("the inbox has no provider to check: it is kept in Redis")
    if text is not None and not text.strip():
        raise Rejected("--text is empty")
    message, address = None if text is None else Message(text), _address(to, plan, config)
    if message and (why := barrier(message, config.environment, plan.settings.test, None)):
        raise Rejected(why)
    channel = plan.adapter(plan.name, plan.settings)
    try:
        # The console channel prints.
        with redirect_stdout(sys.stderr if as_json else sys.stdout):
            trial = await try_out(channel, message, address)
    finally:
        await channel.aclose()
    took = f"{trial.seconds * 1000:,.0f} ms"
    if as_json:
        print_json(trial)
    elif trial.ok:
        known_as = f", as {trial.provider_id}" if trial.provider_id else ""
        out.print(inert(f"{plan.name} {'took the message' if message else 'answered'} in {took}{known_as}."))
    else:
        out.print(inert(f"{plan.name} failed after {took} ({trial.kind}): {trial.reason}"))
    return 0 if trial.ok else TASK_FAILED


async def replay_callbacks(place: "Place", name: str, as_json: bool) -> int:
    import asyncio

    from reach_fabric.cli.output import out, print_json
    from reach_fabric.fabric.store.upkeep import ChannelStore
    from reach_fabric.protocols.wording import inert

    async with place.open() as fabric:
        session = fabric._session
        store = ChannelStore(session.store, _known(name, list(session.settings.channels)))
        before = after = await store.standing()
        gives_up = session.loop.time() + _REPLAY_PATIENCE
        if before.unread:
            await store.request("replay")
            while (after := await store.standing()).job("replay").due:
                if session.loop.time() > gives_up:
                    raise TimeoutError(
                        "the app has not replayed them yet, and will once its callback server runs"
                    )
                await asyncio.sleep(0.1)
    read, reason = max(before.unread - after.unread, 0), after.job("replay").error if after.unread else None
    if as_json:
        print_json({"read": read, "left": after.unread, "reason": reason})
    else:
        out.print(inert(f"{read} read, {after.unread} left{f': {reason}' if reason else '.'}"))
    return TASK_FAILED if after.unread else 0
