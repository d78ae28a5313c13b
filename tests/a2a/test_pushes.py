import base64
import logging
import re

import pytest
from a2a import types
from a2a.utils import errors

from tests.a2a.shop import (
    serving,
)
from tests.a2a.support import all_of_redis, client_of, task_after
from tests.servers import http_server


async def test_pushes_are_guarded_retried_and_sealed(caplog):
    caplog.set_level(logging.DEBUG)
    secrets = {
        "token": "t0ken-of-the-caller",
        "authentication": {"scheme": "Bearer", "credentials": "cr3dential-of-it"},
    }
    async with http_server() as hook, serving(gateway={"allow_urls": ["127.0.0.1"]}) as (gate, http):
        client = await client_of(http, "seat", streaming=False)
        hook.answer(503)
        configuration = {"task_push_notification_config": {"url": f"{hook.url}/hidden-path", **secrets}}
        task = await task_after(client, "go", configuration=configuration)
        refused = await hook.received.get()
        await gate.fabric.restart()
        await gate.fabric.advance(2)
        pushed = await hook.received.get()
        assert (
            pushed.json == refused.json
            and pushed.json["task"]["status"]["state"] == "TASK_STATE_INPUT_REQUIRED"
        )
        assert pushed.headers["authorization"] == "Bearer cr3dential-of-it"
        assert pushed.headers["x-a2a-notification-token"] == "t0ken-of-the-caller"

        listing = types.ListTaskPushNotificationConfigsRequest(task_id=task.id)
        (config,) = (await client.list_task_push_notification_configs(listing)).configs
        assert config.url.endswith("/hidden-path") and not config.authentication.credentials
        gone = types.TaskPushNotificationConfig(task_id=task.id, id="gone", url=f"{hook.url}/gone")
        await client.create_task_push_notification_config(gone)
        await client.delete_task_push_notification_config(
            types.DeleteTaskPushNotificationConfigRequest(task_id=task.id, id="gone")
        )
        await task_after(client, "aisle, please", task_id=task.id)
        await gate.fabric.settle()
        later = [hook.received.get_nowait() for _ in range(hook.received.qsize())]
        assert later[-1].json["task"]["artifacts"][0]["parts"] == [{"text": "aisle"}]
        assert {request.path for request in later} == {"/in/hidden-path"}

        stored = await all_of_redis(gate.fabric)
        runs = [
            run
            for skip in range(4)
            for run in re.findall(rb"\w{%d}((?:[A-Za-z0-9+/]{4}){8,})" % skip, stored)
        ]
        decoded = b"".join(map(base64.b64decode, runs))
        assert b"aisle" in decoded
        for secret in ("t0ken", "cr3dential", "hidden-path"):
            assert secret.encode() not in stored + decoded and secret not in caplog.text

        for number in range(9):
            await client.create_task_push_notification_config(
                types.TaskPushNotificationConfig(task_id=task.id, id=str(number), url=hook.url)
            )
        for config, cause in [({}, "as many"), ({"token": "a\r\nb: c"}, "ASCII"), ({"id": "a/b"}, "slash")]:
            with pytest.raises(errors.InvalidParamsError, match=cause):
                await client.create_task_push_notification_config(
                    types.TaskPushNotificationConfig(task_id=task.id, url=hook.url, **config)
                )


async def test_a_push_to_a_private_address_is_refused_before_any_task_is_stored():
    async with http_server() as hook, serving() as (gate, http):
        configuration = {"task_push_notification_config": {"url": hook.url}}
        with pytest.raises(errors.InvalidParamsError, match="not a public address"):
            await task_after(await client_of(http, "writer"), "rain", configuration=configuration)
        assert (await gate.fabric.tasks()).tasks == [] and hook.received.empty()


async def test_a_receiver_that_stays_down_is_given_up_and_delays_no_other(caplog, monkeypatch):
    monkeypatch.setattr("reach_fabric.adapters.a2a.errands._PAUSES", (10, 100))
    async with (
        http_server() as down,
        http_server() as up,
        serving(gateway={"allow_urls": ["127.0.0.1"]}) as (gate, http),
    ):
        client, down.usual = await client_of(http, "writer", streaming=False), 500
        for hook in [down] * 5 + [up]:
            await task_after(
                client, "rain", configuration={"task_push_notification_config": {"url": hook.url}}
            )
        await up.received.get()
        await gate.fabric.advance(200)
        assert down.received.qsize() == 5 * 3 and caplog.text.count("gave up a push notification") == 5
        assert await gate.fabric.review() == []
