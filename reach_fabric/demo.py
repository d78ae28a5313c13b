"""Review a folder of files with three agents, kill one of them midway, and lose nothing.

A planner hands each file to a reviewer. What is not Python goes down the reviewer's handoff chain to a
backup, and what the backup cannot read either goes to a person, whose answer is its result.
"""

import ast
import asyncio
import os
import signal
import sysconfig
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from reach_fabric import App, Context, Event, Fabric, Message, Permanent, Task, TaskFailed

app = App("demo", config={"people": {"you": {"addresses": {"console": "you"}}}})

LARGEST_FILE = 5_000_000
BRANCHES = (
    ast.If,
    ast.IfExp,
    ast.For,
    ast.AsyncFor,
    ast.While,
    ast.ExceptHandler,
    ast.BoolOp,
    ast.match_case,
)


class Function(BaseModel):
    name: str
    line: int
    branches: int
    documented: bool


class Finding(BaseModel):
    path: str
    read_as: Literal["python", "text", "described", "unreadable"]
    description: str = ""
    lines: int = 0
    functions: list[Function] = []


def read(path: str) -> bytes:
    try:
        with Path(path).open("rb") as file:
            content = file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise Permanent(f"cannot open it: {error.strerror}") from None
    if len(content) > LARGEST_FILE:
        raise Permanent("too large to review")
    return content


@app.agent
def backup(ctx: Context, path: str) -> Finding:
    """Count the lines of a text file."""
    ctx.progress(f"trying as text, since {ctx.handoffs[0].address} gave up", path=path)
    try:
        return Finding(path=path, read_as="text", lines=len(read(path).decode().splitlines()))
    except UnicodeDecodeError:
        raise Permanent("not text either") from None


@app.agent(replicas=2, concurrency=1, handoff=[backup, "person:you"])
def reviewer(ctx: Context, path: str) -> Finding:
    """Measure the functions of a Python file."""
    ctx.progress("reading", path=path, pid=os.getpid())
    if not path.endswith((".py", ".pyi")):
        raise Permanent("not a Python file")
    source = read(path)
    try:
        module = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        raise Permanent("not valid Python") from None
    functions = [
        Function(
            name=node.name,
            line=node.lineno,
            branches=sum(isinstance(part, BRANCHES) for part in ast.walk(node)),
            documented=ast.get_docstring(node) is not None,
        )
        for node in ast.walk(module)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
    ]
    return Finding(path=path, read_as="python", lines=len(source.splitlines()), functions=functions)


@app.agent
async def planner(ctx: Context, paths: list[str]) -> list[Finding]:
    """Review every file, and merge the findings."""

    async def review(path: str) -> Finding:
        try:
            return await ctx.ask(reviewer, path)
        except TaskFailed:
            return Finding(path=path, read_as="unreadable")

    ctx.progress(f"handing out {len(paths)} files")
    findings = await asyncio.gather(*map(review, paths))
    ctx.tell("person:you", Message(f"The review of {len(findings)} files is ready."))
    return findings


async def review_with_a_kill(
    fabric: Fabric,
    paths: list[str],
    on_event: Callable[[Event], None],
    on_kill: Callable[[int], None],
    describe: Callable[[str], Awaitable[str]],
) -> Task[list[Finding]]:
    """Follow the whole tree's events, and kill the reviewer that starts on the file a third of the way in.

    Once the agents are done, the person is asked to `describe` each file that they could not read.
    """
    task = await fabric.submit(planner, paths)
    readings, left = 0, len(paths)
    with_agents: dict[str, str] = {}
    with_person: dict[str, str] = {}
    async for event in task.events(tree=True):
        on_event(event)
        if event.agent == reviewer.name and event.kind == "progress":
            with_agents[event.task_id] = event.data["path"]
            readings += 1
            if readings == len(paths) // 3 + 1:
                os.kill(event.data["pid"], signal.SIGKILL)
                on_kill(event.data["pid"])
        is_handed = event.kind == "handoff" and event.data["to"] == "person:you"
        if event.task_id in with_agents and (is_handed or event.kind in ("result", "failure")):
            path, left = with_agents.pop(event.task_id), left - 1
            with_person |= {event.task_id: path} if is_handed else {}
            if not left:
                await answer_as_you(fabric, with_person, describe)
    return task


async def answer_as_you(
    fabric: Fabric, paths: dict[str, str], describe: Callable[[str], Awaitable[str]]
) -> None:
    """`paths` has the file of each task that was handed to the person."""
    while paths:
        await asyncio.sleep(0.05)
        for question in await fabric.replies.open("you"):
            path = paths.pop(question.task_id)
            words = await describe(path)
            answer = Finding(path=path, read_as="described", description=words) if words else "fail"
            await fabric.replies.answer("you", question.code, answer, channel="console")


def files_in(folder: Path) -> list[str]:
    """Regular files, without hidden folders and Python's caches."""
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".") and name != "__pycache__"]
        found += [
            str(path) for name in names if not name.startswith(".") and (path := Path(parent, name)).is_file()
        ]
    return sorted(found)


def sample_files() -> list[str]:
    """Part of the standard library, and one of its binaries for the agents to fail on."""
    library = Path(sysconfig.get_path("stdlib"))
    packages = ("asyncio", "email", "http", "importlib", "json", "logging", "unittest", "urllib", "xml")
    binaries = sorted([*library.glob("lib-dynload/*"), *library.glob("json/__pycache__/*.pyc")])
    return [path for package in packages for path in files_in(library / package)] + [*map(str, binaries[:1])]
