import functools
import json
import re

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from google.auth import jwt as google_jwt
from google.oauth2 import service_account
from pydantic import ValidationError

from reach_fabric import Action, Message, SendFailed
from reach_fabric.adapters.channels.fcm import FcmChannel, FcmSettings
from reach_fabric.testing.contract import ChannelContract, Response, StandIn

EMAIL, AUDIENCE = "push@newsroom-1.iam.gserviceaccount.com", "https://oauth2.googleapis.com/token"
SCOPE = "https://www.googleapis.com/auth/firebase.messaging"


@functools.cache
def key_pair(name):
    key, pem = rsa.generate_private_key(65537, 2048), serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return private.decode(), key.public_key().public_bytes(
        pem, serialization.PublicFormat.SubjectPublicKeyInfo
    )


def error(status, name, code=None, **headers):
    details = [{"@type": "type.googleapis.com/google.rpc.BadRequest", "fieldViolations": []}]
    if code:
        details.append({"@type": "type.googleapis.com/google.firebase.fcm.v1.FcmError", "errorCode": code})
    body = {"error": {"code": status, "message": "No", "status": name, "details": details}}
    return Response(body, status, {name.replace("_", "-"): value for name, value in headers.items()})


class FcmStandIn(StandIn):
    """FCM's HTTP v1 API and Google's token endpoint, which checks an assertion with google-auth."""

    adapter = FcmChannel
    address = "dQw4w9WgXcQ:APA91bH-registration_token"

    def account(self, key="right"):
        names = {"type": "service_account", "project_id": "newsroom-1", "client_email": EMAIL}
        return names | {
            "private_key_id": "k1",
            "private_key": key_pair(key)[0],
            "token_uri": f"{self.url}/other",
        }

    def settings(self):
        return {"base_url": self.url, "token_url": f"{self.url}/token", "service_account": self.account()}

    def wrong_settings(self):
        return {"service_account": self.account("wrong")}

    def handle(self, request):
        if request.path == "/token":
            return self._grant(request.form)
        if request.headers.get("authorization", "").removeprefix("Bearer ") not in self.tokens:
            return error(401, "UNAUTHENTICATED")
        if request.path != "/v1/projects/newsroom-1/messages:send":
            return error(404, "NOT_FOUND")
        message = request.json["message"]
        data, shown, android = (message.get(part, {}) for part in ("data", "notification", "android"))
        size = sum(len(f"{name}{value}".encode()) for name, value in (data | shown).items())
        ttl = re.fullmatch(r"(\d+)s", android.get("ttl", "0s"))
        if (
            len(message.keys() & {"token", "fid", "topic", "condition"}) != 1
            or not all(isinstance(value, str) for value in data.values())
            or any(re.match(r"from$|message_type$|google|gcm", name) for name in data)
            or size > (2048 if "topic" in message else 4096)
            or not (ttl and int(ttl[1]) <= 2_419_200)
            or android.get("priority", "normal").lower() not in ("normal", "high")
        ):
            return error(400, "INVALID_ARGUMENT", "INVALID_ARGUMENT")
        if request.json.get("validate_only"):
            return Response({"name": "projects/newsroom-1/messages/fake_message_id"})
        number = self.accept(f"{shown.get('title', '')}\n{shown['body']}")
        return Response({"name": f"projects/newsroom-1/messages/0:{number}"})

    def _grant(self, form):
        try:
            claims = google_jwt.decode(form["assertion"], {"k1": key_pair("right")[1]}, audience=AUDIENCE)
        except ValueError:
            return Response({"error": "invalid_grant", "error_description": "Invalid JWT Signature."}, 400)
        assert form["grant_type"] == "urn:ietf:params:oauth:grant-type:jwt-bearer"
        assert (claims["iss"], claims["scope"]) == (EMAIL, SCOPE)
        assert claims["exp"] - claims["iat"] <= 3600
        return Response({"access_token": self.issue_token(), "expires_in": 3599, "token_type": "Bearer"})

    def throttled(self):
        return error(429, "RESOURCE_EXHAUSTED", "QUOTA_EXCEEDED", retry_after="7")

    def errors(self):
        return [
            (error(404, "NOT_FOUND", "UNREGISTERED"), "refused"),
            (error(404, "NOT_FOUND"), "permanent"),
            (error(400, "INVALID_ARGUMENT", "INVALID_ARGUMENT"), "permanent"),
            (error(403, "PERMISSION_DENIED", "SENDER_ID_MISMATCH"), "permanent"),
            (error(401, "UNAUTHENTICATED", "THIRD_PARTY_AUTH_ERROR"), "permanent"),
            (error(503, "UNAVAILABLE", "UNAVAILABLE"), "transient"),
            (error(500, "INTERNAL", "INTERNAL"), "transient"),
            (Response({}), "unknown"),
        ]


class TestFcm(ChannelContract):
    stand_in = FcmStandIn


@pytest.fixture
async def fcm():
    async with FcmStandIn().running() as provider:
        yield provider


async def test_the_assertion_is_the_one_google_auth_makes_and_the_files_url_is_ignored(fcm):
    await fcm.send()
    credentials = service_account.Credentials.from_service_account_info(fcm.account(), scopes=[SCOPE])

    def content(assertion):
        claims = google_jwt.decode(assertion, verify=False)
        return google_jwt.decode_header(assertion), claims.pop("exp") - claims.pop("iat"), claims

    assert content(fcm.requests[0].form["assertion"]) == content(
        credentials._make_authorization_grant_assertion()
    )
    assert "/other" not in [request.path for request in fcm.requests]


async def test_a_notification_has_its_link_priority_and_tag(fcm):
    await fcm.send(Message("Ready", title="Draft", action=Action("Open", "https://a.example")), id="5f1c")
    await fcm.send(priority="bulk")
    urgent, bulk = [accepted.request.json["message"] for accepted in fcm.accepted]
    assert urgent["notification"] == {"title": "Draft", "body": "Ready\n\nOpen (https://a.example)"}
    assert urgent["data"] == {"delivery_id": "5f1c", "url": "https://a.example"}
    tags = [urgent[platform]["notification"]["tag"] for platform in ("android", "webpush")]
    assert [*tags, urgent["apns"]["headers"]["apns-collapse-id"]] == ["5f1c"] * 3
    assert (urgent["android"]["priority"], bulk["android"]["priority"]) == ("high", "normal")


@pytest.mark.parametrize(("kind", "name"), [("fid", "dQw4w9WgXcQ"), ("topic", "news")])
async def test_other_targets_keep_to_their_own_limit(fcm, kind, name):
    await fcm.send("漢" * 1100, address=f"{kind}:{name}")
    [accepted] = fcm.accepted
    assert accepted.request.json["message"][kind] == name
    assert (accepted.text.count("漢") == 1100) == (kind == "fid")


async def test_throttling_lasts_at_least_a_minute(fcm):
    fcm.fail_next(fcm.throttled())
    with pytest.raises(SendFailed) as caught:
        await fcm.send()
    assert caught.value.retry_after == 60


async def test_a_probe_checks_the_credentials_and_sends_nothing(fcm):
    await fcm.channel.probe()
    fcm.open_channel(fcm.settings() | fcm.wrong_settings())
    with pytest.raises(SendFailed, match="invalid_grant"):
        await fcm.channel.probe()
    assert not fcm.accepted


async def test_the_key_may_be_text_or_a_file(fcm, tmp_path):
    text, file = json.dumps(fcm.account(), indent=2), tmp_path / "key.json"
    file.write_text(text, encoding="utf-8-sig", newline="\r\n")
    for given in (text, str(file)):
        fcm.open_channel(fcm.settings() | {"service_account": given})
        await fcm.send()
    assert len(fcm.accepted) == 2


@pytest.mark.parametrize(
    ("given", "rule"),
    [
        ({"type": "external_account", "credential_source": {"file": "s3cret"}}, "service account's JSON key"),
        ({"project_id": "p", "client_email": EMAIL, "private_key": "s3cret"}, "no private key"),
        ("s3cret" * 1000, "or the path"),
    ],
    ids=["another kind", "a damaged key", "no such file"],
)
def test_any_other_credential_is_refused_unquoted(given, rule):
    with pytest.raises(ValidationError, match=rule) as caught:
        FcmSettings(service_account=given)
    assert "s3cret" not in str(caught.value)
