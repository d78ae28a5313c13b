"""Each Python block in the manual runs in its scene. One with no scene runs on the bare stage."""

import ast

import pytest

from tests.docs import scenes_of_agents, scenes_of_people  # noqa: F401
from tests.docs.pages import blocks
from tests.docs.scenes import SCENES
from tests.docs.stage import Stage

BLOCKS = blocks("python")
ONLY_COMPILED = {
    ("mcp.md", "mcp_tracker_search"): "it lists the tools of a live server, which tests/mcp starts",
}


def matches(key, block):
    return key[0] == block.page.name and key[1] in block.source


def entry(table, block):
    return next((value for key, value in table.items() if matches(key, block)), None)


@pytest.mark.parametrize("block", BLOCKS, ids=str)
async def test_a_block_runs(block, tmp_path, monkeypatch):
    if entry(ONLY_COMPILED, block):
        compile(block.source, block.page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        return
    monkeypatch.chdir(tmp_path)
    async with Stage(block) as stage:
        await (entry(SCENES, block) or Stage.run)(stage)


def test_each_scene_has_one_block():
    found = {key: sum(matches(key, block) for block in BLOCKS) for key in SCENES | ONLY_COMPILED}
    assert {key: count for key, count in found.items() if count != 1} == {}
