"""What a fragment in the manual takes for granted: an app, a fabric, a handler's context and some names."""

import ast
import asyncio
import inspect
import re
from contextlib import AsyncExitStack

import yaml

import reach_fabric
from reach_fabric import App, Context
from tests.docs.pages import blocks

HOOK = {"type": "webhook", "url": "https://example.com", "secret": "s"}
CONFIG = {
    "channels": {"mail": {**HOOK, "abilities": {"address": "email", "receipts": "read"}}},
    "people": {
        "editor": {"addresses": {"email": "editor@example.com"}},
        "ann": {"addresses": {"email": "ann@example.com"}, "tags": ["vip", "customers"]},
    },
    "templates": {"offer": "Tea is 20% off.", "launch": "It is here."},
}


def _declares(statement):
    is_schedule = ast.unparse(statement).startswith("app.schedule(")
    kinds = ast.Import | ast.ImportFrom | ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
    return is_schedule or isinstance(statement, kinds)


class Stage(AsyncExitStack):
    """A block's declarations run before the app starts, and its other statements after."""

    def __init__(self, block):
        super().__init__()
        self.block, self.app = block, App("newsroom")
        self.names = {name: getattr(reach_fabric, name) for name in reach_fabric.__all__}
        self.names |= {"__name__": "manual", "app": self.app}
        # The blank lines make a traceback point into the page.
        statements = ast.parse("\n" * block.line + block.source).body
        self._declarations = [statement for statement in statements if _declares(statement)]
        self._actions = [statement for statement in statements if not _declares(statement)]

    def __getitem__(self, name):
        return self.names[name]

    def agent(self, name, answer, **options):
        async def handler(ctx: Context, payload):
            result = answer(ctx, payload)
            return await result if inspect.isawaitable(result) else result

        self.names[name] = self.app.agent(handler, name=name, **options)

    def page_config(self, section):
        configs = (yaml.safe_load(block.source) for block in blocks("yaml", pages=[self.block.page]))
        return next(config for config in configs if section in config)

    def _evaluate(self, statements):
        module = ast.Module(statements, [])
        return eval(compile(module, self.block.page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), self.names)

    async def _execute(self, statements):
        if inspect.iscoroutine(running := self._evaluate(statements)):
            await running

    async def declare(self, **names):
        self.names |= names
        await self._execute(self._declarations)

    async def open(self, config=None, replace=None, **names):
        """Returns the fabric. `config` replaces sections of the usual one."""
        await self.declare(**names)
        self.app.agent(self._in_a_handler, name="reader", attempts=1)
        self.app.config = CONFIG | (config or {})
        self.names["fabric"] = await self.enter_async_context(self.app.test(replace))
        return self["fabric"]

    async def _in_a_handler(self, ctx: Context, payload: None) -> None:
        self.names["ctx"] = ctx
        await self._execute(self._actions)

    async def act(self, **names):
        self.names |= names
        if any(re.search(r"\bctx\.", ast.unparse(action)) for action in self._actions):
            await self["fabric"].ask("reader", None, budget=1)
        else:
            await self._execute(self._actions)

    async def act_in_a_thread(self, **names):
        """As another program would: the app goes on working while the block waits."""
        self.names |= names
        if inspect.iscoroutine(running := await asyncio.to_thread(self._evaluate, self._actions)):
            await running

    async def run(self, config=None, replace=None, **names):
        """Returns the fabric, once all that the block started has settled."""
        fabric = await self.open(config, replace, **names)
        await self.act()
        await fabric.settle()
        return fabric
