"""The `mcp` package is an extra, and slow to import."""

from importlib.util import find_spec

from reach_fabric.protocols.errors import ConfigError


def require_package(use: str) -> None:
    if find_spec("mcp") is None:
        raise ConfigError(f"{use} needs the extra `mcp`: pip install 'reach-fabric[mcp]'")
