"""The pure rules, and the policy as people type it."""

import random
from datetime import datetime, time

import pytest

from reach_fabric import App, ConfigError, Message
from reach_fabric.fabric.routing.canaries import Cohorts, is_in
from reach_fabric.fabric.routing.case import Case
from reach_fabric.fabric.routing.choice import survey
from reach_fabric.fabric.routing.guards import cap_reached, pace, quiet_until
from reach_fabric.fabric.routing.ledger import Ledger, Sent
from reach_fabric.fabric.routing.route import Route
from reach_fabric.fabric.routing.words import WordList
from reach_fabric.fabric.store.routes import Ailment, View
from reach_fabric.fabric.store.settings import Settings
from reach_fabric.protocols.delivery import Delivery
from reach_fabric.protocols.health import Health
from reach_fabric.protocols.people import Person
from reach_fabric.protocols.policy import Canary, Policy
from tests.routing.conftest import app_with


def ms(text):
    return round(datetime.fromisoformat(text).timestamp() * 1000)


@pytest.mark.parametrize(
    ("word", "text", "is_found"),
    [
        ("ass", "a classic assessment", False),
        ("ass", "you ASS!", True),
        ("bad", "_bad_", True),
        ("bad", "\uff42\uff41\uff44", True),
        ("\uff22\uff21\uff24", "bad", True),
        ("bad", "b\u200ba\u00add", True),
        ("bad", "bad2", False),
        ("straße", "STRASSE", True),
        ("istanbul", "İSTANBUL", True),
        ("cafe", "cafe\u0301", False),
        ("café", "CAFE\u0301", True),
        ("top secret", "top\n\u00a0secret", True),
        ("don't", "don\u2019t", True),
        ("赌博", "网上赌博网站", True),
        ("vpn", "使用vpn上网", True),
        ("カジノ", "ｶｼﾞﾉで", True),
        ("도박", "도박을", True),
        ("कम", "कमी", False),
        ("c++", "use c++17", True),
        ("gambl*", "Gambling", True),
        ("gambl*", "nongambling", False),
    ],
)
def test_a_blocked_word_is_found_as_a_reader_would_find_it(word, text, is_found):
    assert WordList([word]).find(text) == (word if is_found else None)


@pytest.mark.parametrize(
    ("hours", "now", "ends"),
    [
        ({}, "2026-01-05T21:59+01:00", None),
        ({}, "2026-01-05T22:00+01:00", "2026-01-06T09:00+01:00"),
        ({}, "2026-01-06T08:59+01:00", "2026-01-06T09:00+01:00"),
        ({}, "2026-01-06T09:00+01:00", None),
        ({}, "2026-03-28T23:00+01:00", "2026-03-29T09:00+02:00"),
        ({"end": "2:30"}, "2026-10-25T02:10+01:00", "2026-10-25T02:30+01:00"),
        ({"start": "1pm", "end": 15}, "2026-01-05T14:00+01:00", "2026-01-05T15:00+01:00"),
        ({"start": "1pm", "end": 15}, "2026-01-05T23:00+01:00", None),
        ({"start": "20:00", "end": "24:00"}, "2026-01-05T23:00+01:00", "2026-01-06T00:00+01:00"),
    ],
)
def test_quiet_hours_follow_the_persons_clock(hours, now, ends):
    person = Person(id="a", timezone="Europe/Berlin")
    assert quiet_until(Policy(quiet_hours=hours), person, ms(now)) == (ends and ms(ends))


def test_a_days_cap_ends_at_the_persons_midnight_and_any_other_slides():
    person, at = Person(id="a", timezone="Asia/Shanghai"), ms("2026-01-05T23:00+08:00")
    ledger = Ledger((Sent(at, "sms", ""),))
    for per, ends in [("Day", "2026-01-06T00:00+08:00"), ("24h", "2026-01-06T23:00+08:00")]:
        policy = Policy(caps={"most": 1, "per": per})
        assert cap_reached(policy, person, ledger, "mail", at + 1)[0] == ms(ends)
        assert cap_reached(policy, person, ledger, "mail", ms(ends)) is None


def test_a_ledger_stays_small_however_much_is_sent():
    policy, stored = Policy(caps={"most": 5, "channel": "sms"}), ""
    for now in range(1, 500):
        stored = Ledger.read(stored).with_sent(Sent(now, "mail", "")).entry(stored, policy, now).ledger
    assert len(Ledger.read(stored).sent) == 6


@pytest.mark.parametrize("seed", range(20))
def test_80_notes_at_uneven_times_are_at_most_8_messages(seed):
    chance, storms, ledger = random.Random(seed), Policy().storms, Ledger()
    arrivals = [round(1000 + 11_250 * (place + chance.uniform(0, 1))) for place in range(80)]
    held, sends = [], 0
    while arrivals or held:
        due = ledger.storms["sms"].due if held else None
        if held and arrivals and arrivals[0] < due:
            held.append(arrivals.pop(0))
            continue
        now = due or arrivals.pop(0)
        paced = pace(storms, ledger, "sms", now, held[0] if held else 0, len(held) or 1, False)
        ledger, held = ledger.with_storm("sms", paced.storm), [now] if paced.waits else []
        if not paced.waits:
            ledger, sends = ledger.with_sent(Sent(now, "sms", "")), sends + 1
    assert 4 <= sends <= 8


def best_first(health=None, ailing=None, priority="normal", **weights):
    settings = app_with({"weights": weights}).plan().settings
    person = Person(id="a", addresses={"chat": "a", "mail": "a"})
    delivery, view = Delivery(id="0", message=Message("x"), priority=priority), View(0, ailing=ailing or {})
    table = {"channel:chat": Health(True, 1, *health)} if health else {}
    case = Case(
        delivery, None, Route(), person, Cohorts(settings.policy).of(person), settings, view, Ledger(), table
    )
    return [option.channel for option in survey(case, heeds_caps=True) if not option.bar]


def test_scores_follow_health_latency_and_success_by_their_weights():
    assert best_first() == best_first((0.95, 0.3)) == ["chat", "mail"]
    assert best_first((0.3, 0.01))[0] == best_first((1, 5))[0] == "mail"
    assert best_first((0.3, 0.01), success=0)[0] == best_first((1, 5), latency=0.1)[0] == "chat"
    assert best_first((1, 5), priority="bulk")[0] == "chat"
    assert best_first((1, 0.6))[0] == "chat" and best_first((1, 0.6), priority="critical")[0] == "mail"


def test_a_channel_that_was_down_is_probed_once_its_failures_are_old_but_not_by_critical_mail():
    probing = {"chat": Ailment("probing", 0)}
    assert best_first(ailing={"chat": Ailment("down", 0)}) == ["mail"]
    assert best_first((0.9, 0), probing)[0] == best_first(ailing=probing, priority="critical")[0] == "mail"
    assert best_first(ailing=probing)[0] == "chat"


def test_a_canarys_share_is_stable_and_only_grows():
    people, earlier = [Person(id=f"user-{number}") for number in range(2000)], set()
    for share in (0, 5, 20, 50, 100):
        canary = Canary(share=f"{share}%", channels="x")
        members = {person.id for person in people if is_in("new", canary, person)}
        assert earlier <= members and len(members) == pytest.approx(20 * share, rel=0.2)
        earlier = members


def test_a_policy_is_read_as_typed_and_stored_whole(tmp_path):
    file = tmp_path / "reach.yaml"
    file.write_text(
        "policy:\n  storms: off\n  quiet_hours: {start: 21:30, end: 08:00}\n  no_repeat: 2 Hours\n"
        "  blocked_words: a, b c\n  timezone: asia/tokyo\n  replicas: 1-3\n"
        "  canaries: {calm: {share: 20%, policy: {storms: {after: 1}, quiet_hours: {end: 10am}}}}\n"
    )
    settings = App("test", config=file).plan().settings
    policy = Settings.from_script(settings.for_script()).policy
    assert policy == settings.policy and not policy.storms.enabled
    assert (policy.no_repeat, policy.blocked_words, policy.timezone) == (7200, ("a", "b c"), "Asia/Tokyo")
    calm = policy.rules_for(["calm"])
    assert (calm.storms.enabled, calm.storms.after) == (True, 1)
    assert (calm.quiet_hours.start, calm.quiet_hours.end) == (time(21, 30), time(10))


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        ({"storm": False}, "Did you mean 'storms'"),
        ({"caps": [{"most": 1, "channel": "mial"}]}, "policy.caps: no channel is called 'mial'"),
        ({"caps": [{"most": 1, "per": "5 months"}]}, "per"),
        ({"no_repeat": "5ms"}, "no_repeat"),
        ({"quiet_hours": {"start": "25:00"}}, "a time of day"),
        ({"quiet_hours": {"start": 9}}, "quiet_hours: off"),
        ({"canaries": {"a": {"share": 5}}}, "needs `channels` or `policy`"),
        ({"canaries": {"a": {"share": 101, "channels": "chat"}}}, "share"),
        ({"canaries": {"a": {"policy": {"storms": {"aftr": 1}}}}}, "canaries.a.policy.storms.aftr"),
        ({"timezone": "Mars"}, "not an IANA time zone"),
        ({"replicas": 0}, "at least 1"),
    ],
)
def test_a_bad_policy_is_refused_with_its_cause(policy, words):
    with pytest.raises(ConfigError) as raised:
        app_with(policy).plan()
    assert words in str(raised.value)
