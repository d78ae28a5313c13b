"""Telling an operator where the gateway of the app that they started is."""

from pathlib import Path

from reach_fabric.adapters.config_file import load_config
from reach_fabric.app import App
from reach_fabric.cli.output import out
from reach_fabric.protocols.gateway import GatewaySettings


def gateway_url(app: App) -> str | None:
    settings = load_config(app.config).gateway or GatewaySettings()
    return settings.url if settings.enabled else None


def show_entrance(url: str | None, folder: Path) -> None:
    if url:
        token = folder / "token"
        where = f"is in {token}" if token.exists() else "comes from `reach tokens create`"
        out.print(f"The console and the API are at {url}. A token {where}.")
