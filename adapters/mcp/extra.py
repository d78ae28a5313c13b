"""The `mcp` package is an extra, and slow to import."""

from importlib.util import find_spec

from reach_fabric.protocols.errors import ConfigError


def is_installed() -> bool:
    return find_spec("mcp") is not None


def require_package(use: str) -> None:
    if not is_installed():
        raise ConfigError(f"{use} needs the extra `mcp`: pip install 'reach-fabric[mcp]'")
