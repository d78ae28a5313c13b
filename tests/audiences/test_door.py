from tests.audiences.conftest import add_people, app_with
from tests.gateway.support import running_gateway


async def test_a_token_runs_its_own_campaigns_and_no_others():
    async with running_gateway(app_with()) as gate:
        await add_people(gate.fabric, 3, tags=["vip"])
        async with (
            gate.client(await gate.token("shop", ["campaigns"], to=["audience:vip"])) as shop,
            gate.client(await gate.token("other", ["campaigns"])) as other,
            gate.client(await gate.token("plain")) as plain,
            gate.client() as operator,
        ):
            assert (await shop.post("/v1/audiences/count", json={"audience": "vip"})).json() == {"members": 3}
            assert (await shop.post("/v1/audiences/count", json={"audience": "not vip"})).status_code == 403
            assert (await plain.get("/v1/campaigns")).status_code == 403
            typo = await other.post("/v1/campaigns", json={"audience": "not vipp", "message": "Hi"})
            assert typo.status_code == 400 and "Did you mean 'vip'" in typo.json()["error"]["message"]
            assert (await other.post("/v1/campaigns", json={"audience": "vip"})).status_code == 422

            wanted = {"audience": "vip", "message": {"text": "Hi"}, "delay": 600}
            first, repeat = [
                await shop.post("/v1/campaigns", json=wanted, headers={"idempotency-key": "a"}) for _ in "12"
            ]
            assert first.status_code == 202 and first.json()["id"] == repeat.json()["id"]
            path = f"/v1/campaigns/{first.json()['id']}"
            await gate.fabric.settle()
            for action in ("pause", "resume", "cancel", "rerun"):
                assert (await other.post(f"{path}/{action}")).status_code == 404
            for action, state in {"pause": "paused", "resume": "scheduled", "cancel": "cancelled"}.items():
                assert (await shop.post(f"{path}/{action}")).json() == {"changed": True}
                assert (await shop.get(path)).json()["state"] == state

            rerun = (await shop.post(f"{path}/rerun")).json()
            result = await shop.get(f"/v1/tasks/{rerun['id']}/result", params={"wait": 20})
            assert result.json()["result"]["sent"] == len(gate.fabric.sent) == 3
            listed = [
                len((await who.get("/v1/campaigns")).json()["campaigns"]) for who in (shop, other, operator)
            ]
            assert listed == [2, 0, 2]
            assert "/v1/campaigns" in (await operator.get("/openapi.json")).json()["paths"]
