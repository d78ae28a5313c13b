"""A template's experiment."""

from collections import Counter

import pytest

from reach_fabric import Action, App, ConfigError, Message, Rejected
from reach_fabric.fabric.content.origin import for_person, labels_of
from reach_fabric.fabric.content.templates import filled_in
from reach_fabric.protocols.templates import Template

OFFER = {
    "title": "An offer",
    "markdown": "Hello **{{ name }}**",
    "action": {"label": "Look, {{ name }}", "url": "https://example.com/"},
    "variants": [{"language": "de", "text": "Hallo"}],
    "experiment": {
        "usual": {"weight": "70%"},
        "urgent": {"weight": "20%", "title": "Last day"},
        "short": {
            "weight": "10%",
            "text": "Hi",
            "action": {"id": "go", "label": "Go", "url": "https://example.com/go"},
        },
        "stopped": {"weight": 0, "text": "{{ missing }}"},
    },
}
ASKED = Message(template="offer", params={"name": "Ann"})
PEOPLE = [f"p{number}" for number in range(3000)]


def split(template, message=ASKED, name="offer"):
    undecided = filled_in(message, {name: Template.model_validate(template)})
    return {person: for_person(undecided, person) for person in PEOPLE}


def test_people_are_split_by_weight_and_get_what_their_variant_changes():
    given = split(OFFER)
    shares = Counter(message.origin.variant for message in given.values())
    assert {name: round(count / 300) for name, count in shares.items()} == {
        "usual": 7,
        "urgent": 2,
        "short": 1,
    }
    assert {(*labels_of(m), m.title, m.markdown, m.text, m.variants[0].text) for m in given.values()} == {
        ("offer", "usual", "Look, {{ name }}", "An offer", "Hello **Ann**", None, "Hallo"),
        ("offer", "urgent", "Look, {{ name }}", "Last day", "Hello **Ann**", None, "Hallo"),
        ("offer", "short", "go", "An offer", None, "Hi", "Hallo"),
    }


def test_a_new_variant_takes_people_from_the_others_and_moves_nobody_between_them():
    before = split({"text": "x", "experiment": {"a": None, "b": None}})
    after = split({"text": "x", "experiment": {"c": {}, "b": {}, "a": {}}})
    moves = {(before[p].origin.variant, after[p].origin.variant) for p in PEOPLE}
    assert moves == {("a", "a"), ("b", "b"), ("a", "c"), ("b", "c")}


def test_a_messages_own_title_and_action_hold_in_every_variant():
    own = ASKED.model_copy(update={"title": "Mine", "action": Action("Pay", "https://example.com/pay")})
    assert {(m.title, labels_of(m).action) for m in split(OFFER, own).values()} == {("Mine", "Pay")}


def test_a_fault_in_any_variant_is_refused_whoever_the_reader_is():
    template = Template.model_validate({"text": "x", "experiment": {"a": {}, "b": {"text": "{{ y }}"}}})
    for person in PEOPLE[:10]:
        with pytest.raises(Rejected, match=r"t\.experiment\.b: the parameter 'y' is missing"):
            filled_in(Message(template="t"), {"t": template}, person)


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ({"experiment": {"a": {"weight": 0}}}, "above 0"),
        ({"experiment": {"a": {}, "b": {"weight": "20%"}}}, "a has no weight"),
        ({"experiment": {"a": {"weight": -1}}}, "experiment.a.weight"),
        ({"experiment": {"a": {"titel": "x"}}}, "Did you mean 'title'"),
        ({"experiment": {"a": {"text": "{{"}}}, "experiment.a.text"),
        (
            {"experiment": {"a": {"variants": [{"channel": "fax", "text": "x"}]}}},
            "no channel is called 'fax'",
        ),
        ({"track": "open rates"}, "'opens' or 'clicks'"),
    ],
)
def test_a_faulty_experiment_stops_the_config_from_loading(more, cause):
    with pytest.raises(ConfigError, match=cause):
        App("test", config={"templates": {"t": {"text": "x", **more}}}).plan()


@pytest.mark.parametrize(
    ("typed", "tracked"),
    [("true", 2), ("Yes", 2), ("off", 0), ("", 0), ("Clicks", 1), ("opens, clicks", 2), ("[opens]", 1)],
)
def test_a_template_as_it_is_typed_in_a_file(tmp_path, typed, tracked):
    file = tmp_path / "reach.yaml"
    file.write_text(
        f"templates:\n t:\n  text: x\n  track: {typed}\n  experiment:\n   1:\n   2: {{text: y}}\n"
    )
    template = App("test", config=file).plan().settings.templates["t"]
    assert (len(template.track), list(template.experiment)) == (tracked, ["1", "2"])


async def test_a_person_gets_the_same_variant_each_time_also_in_a_digest():
    people = {person: {"addresses": {"console": person}} for person in PEOPLE[:8]}
    template = {"text": "A{{ n }}", "experiment": {"a": {}, "b": {"text": "B{{ n }}"}}}
    config = {"people": people, "templates": {"t": template}}
    async with App("test", config=config).test() as fabric:
        for n in range(7):
            for person in people:
                await fabric.tell(f"person:{person}", Message(template="t", params={"n": n}))
        await fabric.advance(3600)
        letters = [{c for s in fabric.sent if s.person == p for c in s.text if c in "AB"} for p in people]
        assert len(fabric.sent) < 56
        assert {"".join(seen) for seen in letters} == {"A", "B"}

        await fabric.ask("channel:console", Message(template="t", params={"n": 9}))
        assert (fabric.sent[-1].text, fabric.sent[-1].message.origin.variant) == ("A9", None)
