"""The Lua files, joined into the one script that every tick runs."""

from hashlib import sha1
from importlib.resources import files

FORMAT = 1
"""The version of the stored keys and records."""

APPS_KEY = f"reach:apps:{FORMAT}"


def key_prefix(app: str) -> str:
    return f"reach:{{{app}}}:{FORMAT}:"


def _join() -> str:
    folder = files(__package__) / "lua"
    # The first file declares what the others fill in, and the last one runs them.
    core = sorted((folder / "core").iterdir(), key=lambda file: (file.name != "records.lua", file.name))
    operations = sorted((folder / "ops").iterdir(), key=lambda file: file.name)
    first, *rest = (file.read_text("utf-8") for file in [*core, *operations, folder / "tick.lua"])
    *blocks, tick = rest
    # Without allow-oom a full Redis would refuse the very commits that drain it.
    return "\n".join(["#!lua flags=allow-oom", first, *(f"do\n{block}end" for block in blocks), tick])


SOURCE = _join()
SHA = sha1(SOURCE.encode(), usedforsecurity=False).hexdigest()
