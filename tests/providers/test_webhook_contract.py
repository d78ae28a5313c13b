import json
from datetime import UTC, datetime

from standardwebhooks import Webhook, WebhookVerificationError

from reach_fabric import Callback
from reach_fabric.adapters.channels.webhook import WebhookChannel
from reach_fabric.testing.contract import ChannelContract, Response, StandIn

SECRET = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"


class Receiver(StandIn):
    adapter = WebhookChannel
    address = "ed"
    mention = "ann"
    has_success_body = False

    def settings(self):
        return {"url": f"{self.url}/in/unguessable-path", "secret": SECRET, "abilities": {"dedup_window": 60}}

    def handle(self, request):
        try:
            data = Webhook(SECRET).verify(request.body, request.headers)["data"]
        except WebhookVerificationError:
            return Response(status=401)
        buttons = [button["data"] for button in data.get("question", {}).get("buttons", [])]
        self.accept(
            data["text"], pings=data.get("mentions", []), buttons=buttons, key=request.headers["webhook-id"]
        )
        return Response(status=204)

    def throttled(self):
        return Response(status=429, headers={"Retry-After": "7"})

    def errors(self):
        return [(Response(status=410), "refused"), (Response(status=401), "transient")]

    def post(self, kind, at, **data):
        body = json.dumps({"type": kind, "data": data})
        event_id = f"msg_{hash(body)}"
        signature = Webhook(SECRET).sign(event_id, datetime.fromtimestamp(at, UTC), body)
        headers = {"webhook-id": event_id, "webhook-timestamp": str(int(at)), "webhook-signature": signature}
        return Callback(headers, body.encode())

    def reply(self, text, at):
        return self.post("reply", at, address=self.address, text=text)

    def press(self, data, at):
        return self.post("press", at, address=self.address, data=data)

    def receipt(self, provider_id, at):
        return self.post("receipt", at, id=provider_id, status="read")


class TestWebhook(ChannelContract):
    stand_in = Receiver
