import random
from datetime import UTC, datetime

import pytest

from reach_fabric import Rejected
from reach_fabric.fabric.audiences.expression import Facts, parse

DAY = 86_400_000
NOW = round(datetime(2026, 3, 31, 12, tzinfo=UTC).timestamp() * 1000)
PEOPLE = {
    "today": Facts({"vip"}, NOW - DAY // 4, NOW - 400 * DAY),
    "lapsed": Facts({"vip", "big spender"}, NOW - 10 * DAY, NOW - 11 * DAY),
    "gone": Facts({"active", "会员"}, NOW - 90 * DAY, NOW - 100 * DAY),
    "never": Facts({"o'brien", "and"}, 0, 0),
}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("everyone", "today lapsed gone never"),
        ("VIP AND NOT 'Big  Spender'", "today"),
        ("active or vip and 'big spender'", "lapsed gone"),
        ('(active or vip) and not ("big spender")', "today gone"),
        ("会员 or \"o'brien\" and 'and'", "gone never"),
        ("not nobody ?", "today lapsed gone never"),
        ("active in the last 30 days and not in the last 7", "lapsed"),
        ("active in last 2w and not active in the last day", "lapsed"),
        ("active in the last 7 hours", "today"),
        ("not active in the last 1 month", "gone never"),
        ("added in the last year and not in the last 12 days", "gone"),
        ("active before 2026-03-21", "gone"),
        ("active since 2026-03-21", "today lapsed"),
        ("active since 2026-03-21T13:30+01:00", "today"),
        ("active between 2026-03-01 and 2026-03-21 and vip", "lapsed"),
    ],
)
def test_an_expression_selects_the_same_as_typed_and_as_stored(text, expected):
    for expression in (parse(text), parse(parse(text).stored)):
        assert [name for name, facts in PEOPLE.items() if expression.matches(facts, NOW)] == expected.split()
        assert expression.stored == parse(text).stored


def test_and_or_and_not_bind_as_in_python():
    chance = random.Random(1)

    def written(depth):
        if depth == 0:
            return chance.choice("abcd")
        form = chance.choice(["{} and {}", "{} or {}", "not {}", "({})"])
        return form.format(written(depth - 1), written(chance.randrange(depth)))

    for _ in range(300):
        text, has = written(4), {tag: chance.random() < 0.5 for tag in "abcd"}
        assert parse(text).matches(Facts({tag for tag in has if has[tag]}, 0, 0), NOW) == eval(text, {}, has)


@pytest.mark.parametrize(
    ("marked", "cause"),
    [
        ("vip and^", "expected a tag"),
        ("vip and ^or staff", "expected a tag"),
        ("big ^spender", "needs quotes"),
        ("(vip or staff^", r"`\)`"),
        ("vip^)", "expected `and` or `or`"),
        ("vip ^& staff", "write `and`"),
        ("vip^, staff", "write `and` or `or`"),
        ("vip or ^'big", "never closed"),
        ("vip and ^in the last 7 days", "say `active` or `added`"),
        ("active in the last ^7", "expected minutes"),
        ("active in the last 7 ^dais", "expected minutes"),
        ("active in the last ^-7 days", "a length of time"),
        ("active since ^03/04/2026", "expected a date"),
        ("active since ^2026-02-30", "is no date"),
        ("active between 2026-03-02 and ^2026-02-01", "ends before it starts"),
    ],
)
def test_an_error_points_at_the_place(marked, cause):
    with pytest.raises(Rejected, match=cause) as raised:
        parse(marked.replace("^", ""))
    assert str(raised.value).split("\n")[1:] == [
        f"  {marked.replace('^', '')}",
        f"  {' ' * marked.index('^')}^",
    ]


@pytest.mark.parametrize("text", ["not " * 900 + "vip", "vip or " * 900 + "vip"], ids=["deep", "long"])
def test_there_are_limits(text):
    with pytest.raises(Rejected, match="at most"):
        parse(text)
