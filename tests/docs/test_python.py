"""Each Python block in the manual runs in its scene. One with no scene runs on the bare stage."""

import pytest

from tests.docs import scenes_of_agents, scenes_of_people  # noqa: F401
from tests.docs.pages import blocks
from tests.docs.scenes import SCENES
from tests.docs.stage import Stage

BLOCKS = blocks("python")


def matches(key, block):
    return key[0] == block.page.name and key[1] in block.source


@pytest.mark.parametrize("block", BLOCKS, ids=str)
async def test_a_block_runs(block, tmp_path, monkeypatch):
    play = next((play for key, play in SCENES.items() if matches(key, block)), Stage.run)
    monkeypatch.chdir(tmp_path)
    async with Stage(block) as stage:
        await play(stage)


def test_each_scene_has_one_block():
    found = {key: sum(matches(key, block) for block in BLOCKS) for key in SCENES}
    assert {key: count for key, count in found.items() if count != 1} == {}
