"""docs/api.md has every public name, and under each class's heading all its members and no others."""

import inspect
import re

import pytest

import reach_fabric
from reach_fabric.fabric.audiences.client import Campaigns
from reach_fabric.fabric.client.inbox import Inbox
from reach_fabric.fabric.history.client import History
from reach_fabric.fabric.people.client import People
from reach_fabric.fabric.replies.client import Replies
from tests.docs.pages import ROOT

PAGE = (ROOT / "docs/api.md").read_text("utf-8")
SECTIONS = dict(re.findall(r"^## `?(\w+)`?\n(.*?)(?=^## |\Z)", PAGE, re.S | re.M))
HOMES = {"SyncFabric": "Fabric", "TestFabric": "Fabric", "SyncTask": "Task", "Tool": "Tools"}
CLASSES = [*HOMES, *(name for name in SECTIONS if name in reach_fabric.__all__)]


def names_in(text):
    """The words of each piece of code, up to its arguments."""
    return {
        word for code in re.findall(r"`([^`]+)`", text) for word in re.findall(r"\w+", code.split("(")[0])
    }


def members(cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("reach_fabric")]
    return {name for base in ours for name in vars(base) if not name.startswith("_")}


def test_every_public_name_is_there():
    assert set(reach_fabric.__all__) - names_in(PAGE) == set()


@pytest.mark.parametrize("name", CLASSES)
def test_every_member_is_under_its_class(name):
    declared_by_subclasses = {"Settings", "abilities"} if name == "Channel" else set()
    built_by_the_fabric = {"described"} if name == "Tools" else set()
    expected = members(getattr(reach_fabric, name)) - declared_by_subclasses - built_by_the_fabric
    assert expected - names_in(SECTIONS[HOMES.get(name, name)]) == set()


@pytest.mark.parametrize("part", [People, Campaigns, History, Inbox, Replies])
def test_each_part_of_the_fabric_has_just_its_methods(part):
    (listed,) = re.findall(rf"^\| \[`{part.__name__.lower()}`\]\S+ \|(.*)", PAGE, re.M)
    assert names_in(listed) == members(part)


@pytest.mark.parametrize("name", ["App", "Fabric", "Task", "Context", "Tools"])
def test_each_method_that_is_shown_exists_and_is_awaited_as_shown(name):
    cls = getattr(reach_fabric, name)
    for cell in re.findall(r"^\| (`[^|]+) \|", SECTIONS[name], re.M):
        for method in re.findall(r"`(?:await |@app\.)?(\w+)\(", cell):
            assert inspect.iscoroutinefunction(getattr(cls, method)) == cell.startswith("`await "), method
