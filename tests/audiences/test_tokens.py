import pytest

from reach_fabric import TaskGone
from tests.audiences.conftest import add_people, app_with
from tests.gateway.support import running_gateway


async def test_a_token_cannot_resume_or_rerun_a_campaign_to_an_audience_that_it_has_lost():
    async with running_gateway(app_with()) as gate:
        await add_people(gate.fabric, 1)
        async with gate.client(await gate.token("shop", ["campaigns"])) as http:
            started = await http.post("/v1/campaigns", json={"audience": "everyone", "message": "Hi"})
        await gate.tokens.revoke("shop")
        async with gate.client(await gate.token("shop", ["campaigns"], to=["audience:vip"])) as http:
            path = f"/v1/campaigns/{started.json()['id']}"
            answers = [await http.post(f"{path}/{change}") for change in ("resume", "rerun", "cancel")]
        assert [answer.status_code for answer in answers] == [403, 403, 200]


async def test_a_campaigns_owner_cannot_read_its_sends_and_so_learn_its_members(fabric):
    await add_people(fabric, 1)
    shop = fabric.acting_for("shop")
    await shop.ask("audience:everyone", "Hi")
    (send,) = await fabric.deliveries("p0")
    with pytest.raises(TaskGone):
        await shop.task(send.task_id).status()
