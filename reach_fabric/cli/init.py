"""`reach init`."""

import re
import shlex
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Annotated

import typer

from reach_fabric.cli.common import AsJson, finish

_FILES = ("app.py", "reach.yaml", "test_app.py", ".gitignore")
_NEXT = """
  reach run app.py
  reach ask planner '["Rain fell. A lot.", "Rivers rose."]'    # in another terminal
  pip install pytest && pytest"""


def init(
    folder: Annotated[Path, typer.Argument(file_okay=False, help="Made if it is missing.")] = Path(),
    as_json: AsJson = False,
) -> None:
    """Write a small working project: two agents, a config and a test."""
    from reach_fabric.cli.output import lines_of, out, print_json
    from reach_fabric.protocols.errors import Rejected

    async def work() -> int:
        missing = [file for file in _FILES if not (folder / file).exists()]
        if taken := [file for file in _FILES if file not in (*missing, ".gitignore")]:
            raise Rejected(f"{folder} already has {', '.join(taken)}, so nothing was written")
        name = "-".join(re.findall(r"[a-z][a-z0-9]*", folder.resolve().name.lower()))[:40] or "app"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            for file in missing:
                source = files(__package__) / "starter" / f"{file.removeprefix('.')}.in"
                (folder / file).write_text(Template(source.read_text("utf-8")).substitute(name=name), "utf-8")
        except OSError as error:
            raise Rejected(f"{error.filename} cannot be written: {error.strerror}") from None
        if as_json:
            print_json({"app": name, "folder": folder.resolve(), "files": missing})
        else:
            go_there = f"\n  cd {shlex.quote(str(folder))}" if folder != Path() else ""
            out.print(lines_of(f"Wrote {', '.join(missing)}. Next:\n{go_there}{_NEXT}"))
        return 0

    finish(work(), as_json)
