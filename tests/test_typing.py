"""What an editor sees."""

import subprocess
import sys
from pathlib import Path

import reach_fabric

PROGRAM = """
from typing import Any, assert_type
from pydantic import BaseModel
from reach_fabric import Answer, App, Context, DeliveryRecord, Fabric, Message, Question, SyncFabric, Task

app = App("typed")

class Tally(BaseModel):
    total: int = 0

@app.agent(concurrency=32)
async def summarize(ctx: Context, url: str) -> list[str]:
    assert_type(await ctx.ask(count, 1, key="k"), int)
    assert_type(await ctx.step(fetch, url), bytes)
    return [url]

@app.agent(state=Tally)
def count(ctx: Context[Tally], amount: int) -> int:
    assert_type(ctx.state, Tally)
    return amount

@app.agent
class Model:
    async def __call__(self, ctx: Context, prompt: str) -> float:
        return 1.0

async def fetch(url: str) -> bytes:
    return b""

async def main(fabric: Fabric, blocking: SyncFabric) -> None:
    assert_type(await fabric.ask(summarize, "url"), list[str])
    assert_type(await fabric.submit(count, 1, key="k"), Task[int])
    assert_type(blocking.ask(summarize, "url"), list[str])
    assert_type(await fabric.ask("summarize", "url"), Any)
    assert_type(await fabric.ask(model, "prompt"), float)
    assert_type(await fabric.ask("person:x", Question("Go?", choices=["yes"])), Answer[object])
    assert_type((await fabric.ask("person:x", Question("How many?", schema=Tally))).value, Tally)
    assert_type(await fabric.submit("person:x", Message("Done")), Task[DeliveryRecord])
    Message("Done", until="seen")  # wrong
    await fabric.ask(summarize, 5)  # wrong
    await fabric.tell(count, 1, priority="urgent")  # wrong

class Plain:
    def __call__(self, ctx: Context, prompt: str) -> float:
        return 1.0

model = app.agent(Plain)
"""


def test_results_have_their_agents_types_and_wrong_payloads_are_flagged(tmp_path):
    (program := tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", "--no-error-summary", program]
    output = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True).stdout
    flagged = {int(line.split(":")[1]) for line in output.splitlines() if ": error:" in line}
    assert flagged == {number for number, line in enumerate(PROGRAM.split("\n"), 1) if "# wrong" in line}, (
        output
    )


def test_every_public_name_can_be_imported_and_is_declared_to_type_checkers():
    declared = Path(reach_fabric.__file__).read_text()
    for name in reach_fabric.__all__:
        assert getattr(reach_fabric, name).__name__ == name
        assert f"import {name} as {name}" in declared
