"""The Lua files, joined into the one Redis function that every tick calls."""

import re
from hashlib import sha256
from importlib.resources import files

FORMAT = 1
"""The version of the stored keys and records."""

WINDOW = 4
"""How many batches a process may have in flight, and so how many the script remembers."""

LARGE_BODY = 2**15
"""Bytes above which a body is written and read by plain commands, and never enters Lua."""

APPS_KEY = f"reach:apps:{FORMAT}"


def key_prefix(app: str) -> str:
    return f"reach:{{{app}}}:{FORMAT}:"


def _join() -> str:
    folder = files(__package__) / "lua"
    # The first file declares what the others fill in, and the last one returns the tick.
    core = sorted((folder / "core").iterdir(), key=lambda file: (file.name != "records.lua", file.name))
    operations = sorted((folder / "ops").iterdir(), key=lambda file: file.name)
    first, *blocks, tick = (file.read_text("utf-8") for file in [*core, *operations, folder / "tick.lua"])
    constants = f"local WINDOW, LARGE_BODY = {WINDOW}, {LARGE_BODY}"
    return "\n".join([constants, first, *(f"do\n{block}end" for block in blocks), tick])


_CODE = _join()

WRITES = frozenset(re.findall(r"^function ops\.(\w+)", _CODE, re.MULTILINE))
"""The operations that must not run twice."""

COMMANDS = frozenset(re.findall(r"(?:call|later)\('([A-Z]+)'", _CODE)) - {"PUBSUB"}
"""What the function runs, apart from pub/sub."""

FUNCTION = f"reach_fabric_{sha256(_CODE.encode()).hexdigest()[:16]}"
"""Named by its code, so that several versions can share a server."""

# A function, unlike a script, keeps its closures between calls. They are built on the first call, since
# Redis hides its Lua libraries while loading. Without allow-oom, a full Redis would refuse the very commits
# that drain it.
LIBRARY = f"""#!lua name={FUNCTION}
local function build()
{_CODE}
end
local tick
redis.register_function{{
  function_name = '{FUNCTION}',
  flags = {{'allow-oom'}},
  callback = function(keys, args)
    tick = tick or build()
    return tick(keys, args)
  end,
}}
"""
