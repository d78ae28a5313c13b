"""`reach tokens`: who may use the gateway."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from reach_fabric.cli.common import AppName, AsJson, DataDir, RedisUrl, finish

if TYPE_CHECKING:
    from reach_fabric.adapters.gateway.tokens import Tokens

tokens = typer.Typer(help="Create, list and revoke the gateway's tokens.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(help="Whose it is. Its tasks are known by this name.")]
_SCOPES = (
    "agents (the default), notify, topics, tools, campaigns, critical, shared, people, inbox, replies, "
    "reports or operator. Repeat it, or use commas."
)


def _run(
    work: Callable[["Tokens"], Awaitable[None]],
    redis: str | None,
    data_dir: Path | None,
    app: str | None,
    as_json: bool,
) -> None:
    from reach_fabric.adapters.gateway.tokens import Tokens
    from reach_fabric.cli.place import Place

    async def run() -> int:
        async with Place(redis, data_dir, app).open(even_if_stopped=True) as fabric:
            await work(Tokens(fabric._session))
        return 0

    finish(run(), as_json)


@tokens.command()
def create(
    name: Name,
    scope: Annotated[list[str] | None, typer.Option(help=_SCOPES)] = None,
    to: Annotated[
        list[str] | None,
        typer.Option(metavar="ADDRESS", help="Only this address, where * is any text. Repeat it."),
    ] = None,
    rate: Annotated[
        int | None,
        typer.Option(min=0, help="Requests a minute, or 0 for any. Default: 6000; an operator's, 0."),
    ] = None,
    days: Annotated[float | None, typer.Option(help="Until it expires. Default: never.")] = None,
    redis: RedisUrl = None,
    data_dir: DataDir = None,
    app: AppName = None,
    as_json: AsJson = False,
) -> None:
    """Make a token and print it. It cannot be shown again."""
    from reach_fabric.cli.output import err, print_json

    async def work(store: "Tokens") -> None:
        scopes = ",".join(scope or ["agents"]).replace(",", " ").split()
        expires = None if days is None else days * 86400
        secret = await store.create(name, scopes, to=to or (), rate=rate, expires=expires)
        if as_json:
            return print_json({"name": name, "token": secret})
        print(secret)
        return err.print("Keep it now: only its hash is stored.")

    _run(work, redis, data_dir, app, as_json)


@tokens.command("list")
def list_tokens(
    redis: RedisUrl = None, data_dir: DataDir = None, app: AppName = None, as_json: AsJson = False
) -> None:
    """Show each token's name and what it may do."""
    from rich.table import Column, Table

    from reach_fabric.cli.output import out, print_json
    from reach_fabric.protocols.wording import inert

    async def work(store: "Tokens") -> None:
        grants = await store.list()
        if as_json:
            return print_json(grants)
        headings = "name", "scopes", "sends to", "a minute", "made", "expires"
        table = Table(*(Column(heading, overflow="fold") for heading in headings), box=None, pad_edge=False)
        for grant in grants:
            table.add_row(
                grant.name,
                ", ".join(grant.scopes),
                inert(", ".join(grant.to)) or "any",
                f"{grant.rate:,}" if grant.rate else "any",
                f"{grant.created_at:%Y-%m-%d}",
                f"{grant.expires_at:%Y-%m-%d %H:%M} UTC" if grant.expires_at else "never",
            )
        return out.print(table if grants else "This app has no tokens.")

    _run(work, redis, data_dir, app, as_json)


@tokens.command()
def revoke(
    name: Name, redis: RedisUrl = None, data_dir: DataDir = None, app: AppName = None, as_json: AsJson = False
) -> None:
    """End a token, with its sign-ins and open streams, within about a second. Its tasks go on."""
    from reach_fabric.cli.output import out, print_json

    async def work(store: "Tokens") -> None:
        await store.revoke(name)
        print_json({"revoked": name}) if as_json else out.print(f"Revoked {name}.")

    _run(work, redis, data_dir, app, as_json)
