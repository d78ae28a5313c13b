"""Run `pytest` in this folder. The stand-in enforces the service's rules, and the suite does the rest."""

from reach_pager import Pager

from reach_fabric.testing.contract import ChannelContract, Response, StandIn

KEY = "a-key-for-tests"


class PagerService(StandIn):
    adapter = Pager
    address = "4711"

    def settings(self):
        return {"key": KEY, "base_url": self.url}

    def handle(self, request):
        if request.query.get("key") != KEY:
            return Response({"result": "bad_key"}, 401)
        page = request.json
        if len(page["text"].encode()) > 1000:
            return Response({"result": "too_long"})
        return Response({"result": "queued", "id": self.accept(page["text"], key=page["reference"])})

    def wrong_settings(self):
        return {"key": "another"}

    def throttled(self):
        return Response({"result": "slow_down"}, headers={"Retry-After": "7"})

    def errors(self):
        return [
            (Response({"result": "no_such_pager"}), "refused"),
            (Response({"result": "odd"}), "permanent"),
        ]


class TestPager(ChannelContract):
    stand_in = PagerService
