"""The contract suite itself: it passes the example, and fails an adapter with each kind of fault."""

import importlib
import inspect
import logging
import tomllib
from contextlib import suppress
from pathlib import Path

import pytest

from reach_fabric import Abilities, SendFailed
from reach_fabric.adapters.channels.registry import ENTRY_POINT_GROUP, plan_channels
from reach_fabric.adapters.config_file import load_config

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_channel"

with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(EXAMPLE)
    example = importlib.import_module("test_pager")

Pager, PagerService, TestPager = example.Pager, example.PagerService, example.TestPager


def test_the_examples_entry_point_names_its_adapter(tmp_path, monkeypatch):
    declared = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]["entry-points"]
    (package := tmp_path / "reach_pager-1.0.dist-info").mkdir()
    (package / "METADATA").write_text("Name: reach-pager\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text(
        f"[{ENTRY_POINT_GROUP}]\npager = {declared[ENTRY_POINT_GROUP]['pager']}"
    )
    monkeypatch.syspath_prepend(tmp_path)
    config = load_config({"channels": {"oncall": {"type": "pager", "key": "k"}}})
    assert plan_channels(config, {})["oncall"].adapter is Pager


class Credulous(Pager):
    def verdict(self, answer):
        return "ok" if answer.status == 200 else super().verdict(answer)

    async def send(self, delivery):
        with suppress(KeyError):
            await super().send(delivery)


class Insistent(Pager):
    async def send(self, delivery):
        with suppress(SendFailed):
            return await super().send(delivery)
        return await super().send(delivery)


class Miscounting(Pager):
    abilities = Abilities(size=1000, title=False)


class Talkative(Pager):
    async def send(self, delivery):
        logging.getLogger("pager").debug("key %s", self.settings.key.get_secret_value())
        return await super().send(delivery)


class Forgetful(Pager):
    async def send(self, delivery):
        self.tries = getattr(self, "tries", 0) + 1
        return await super().send(delivery.model_copy(update={"id": str(self.tries)}))


class Careless(Pager):
    async def send(self, delivery):
        await self.http.request("GET", f"{self.settings.base_url}/?to={''.join(delivery.address.split())}")
        return await super().send(delivery)


class ReadsMarkup(PagerService):
    def accept(self, text, **details):
        return super().accept(text.replace("*", ""), pings=["all"] * ("@everyone" in text), **details)


def run(check, request, adapter=Pager, service=PagerService):
    stand_in = type("Service", (service,), {"adapter": adapter})
    [name] = [name for name in dir(TestPager) if check in name]
    test = getattr(type("Suite", (TestPager,), {"stand_in": stand_in})(), name)
    test(*map(request.getfixturevalue, inspect.signature(test).parameters))


@pytest.mark.parametrize(
    ("check", "fault"),
    [
        ("documented_error", {"adapter": Credulous}),
        ("inside_http_200", {"adapter": Credulous}),
        ("throttling", {"adapter": Insistent}),
        ("cut_after_accepting", {"adapter": Insistent}),
        ("long_message", {"adapter": Miscounting}),
        ("no_secret", {"adapter": Talkative}),
        ("idempotency_key", {"adapter": Forgetful}),
        ("injects_no", {"adapter": Careless}),
        ("mentions_nobody", {"service": ReadsMarkup}),
        ("adds_no_markup", {"service": ReadsMarkup}),
    ],
)
def test_a_faulty_adapter_fails_its_check(request, check, fault):
    with pytest.raises((AssertionError, SendFailed, pytest.fail.Exception)):
        run(check, request, **fault)


@pytest.mark.parametrize("check", ["forged", "stale", "replayed", "expired_token", "an_edit", "true_state"])
def test_a_check_that_cannot_run_is_not_passed(request, check):
    with pytest.raises(pytest.skip.Exception, match="not applicable"):
        run(check, request)
