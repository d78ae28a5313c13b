"""Loading the app and the variables that a command names."""

import importlib
import os
import sys
from pathlib import Path

from reach_fabric.app import App
from reach_fabric.protocols.errors import ConfigError
from reach_fabric.protocols.wording import suggest


def code_folder(reference: str) -> Path:
    place = reference.partition(":")[0]
    return (Path(place).parent if place.endswith(".py") else Path()).absolute()


def load_app(reference: str) -> App:
    """`package.module:name` or `path/to/file.py:name`. The name may be left out if there is one app."""
    place, _, name = reference.partition(":")
    folder, module_name = code_folder(reference), Path(place).stem if place.endswith(".py") else place
    if not all(part.isidentifier() for part in module_name.replace("-", "_").split(".")):
        raise ConfigError(f"{reference!r} does not name an app: write MODULE:APP or FILE.py:APP")
    sys.path.insert(0, str(folder))
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise
        raise ConfigError(f"there is no module {module_name!r} in {folder} or installed") from None
    apps = {key: value for key, value in vars(module).items() if isinstance(value, App)}
    if not name and len(apps) == 1:
        return next(iter(apps.values()))
    if name not in apps:
        raise ConfigError(
            f"{module_name} has no App called {name or 'app'!r}. {suggest(name or 'app', apps)}"
        )
    return apps[name]


def load_env_file(path: Path | None) -> list[str]:
    """Returns its names. A variable that is already set keeps its value."""
    if path is None:
        return []
    from dotenv.parser import parse_stream

    try:
        with path.open(encoding="utf-8-sig") as file:
            bindings = list(parse_stream(file))
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}") from None
    except UnicodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    for binding in bindings:
        if binding.error or (binding.key and binding.value is None):
            raise ConfigError(f'{path}, line {binding.original.line}: write NAME=value, or NAME="a value"')
    values = {binding.key: binding.value or "" for binding in bindings if binding.key}
    os.environ.update(values | os.environ)
    return list(values)
