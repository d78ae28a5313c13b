"""Runs the A2A TCK against the app beside this file, on a local Ray. See docs/a2a.md."""

import argparse
import asyncio
import os
import sys
import tempfile
from pathlib import Path

from reach_fabric.adapters.gateway.tokens import Tokens
from tests.a2a.tck.app import app


async def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.a2a.tck", description=__doc__)
    parser.add_argument("kit", type=Path, help="a checkout of a2aproject/a2a-tck")
    parser.add_argument("python", type=Path, help="the Python of the venv where it is installed")
    given, options_of_kit = parser.parse_known_args()
    server = f"http://127.0.0.1:{app.config['gateway']['port']}"
    with tempfile.TemporaryDirectory() as folder:
        async with app.run(data_dir=folder) as fabric:
            token = await Tokens(fabric._session).create("tck", ["agents"])
            environment = {"TCK_SERVER": server, "TCK_TOKEN": token, "PYTEST_PLUGINS": "with_token"}
            kit = await asyncio.create_subprocess_exec(
                *(given.python.absolute(), "run_tck.py", "--sut-host", f"{server}/a2a/subject"),
                *("--transport", "jsonrpc,http_json", *options_of_kit),
                cwd=given.kit,
                env={**os.environ, **environment, "PYTHONPATH": str(Path(__file__).parent)},
            )
            return await kit.wait()


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
