from collections import Counter

import pytest

from reach_fabric.protocols.split import arm_of

PEOPLE = [f"p{number}" for number in range(4000)]


def arms(experiment, **shares):
    return [arm_of(experiment, person, shares) for person in PEOPLE]


def test_arms_get_their_shares_in_whatever_order_they_are_written():
    split = arms("x", a=70, b=20, c=10, none=0)
    shares = {arm: count / len(PEOPLE) for arm, count in Counter(split).items()}
    assert shares == pytest.approx({"a": 0.7, "b": 0.2, "c": 0.1}, abs=0.025)
    assert split == arms("x", c=1, b=2, a=7)


@pytest.mark.parametrize(("shares", "grown"), [({"a": 1, "b": 1, "c": 1}, "c"), ({"a": 3, "b": 1}, "a")])
def test_a_new_or_larger_arm_takes_people_and_moves_nobody_else(shares, grown):
    moves = zip(arms("x", a=1, b=1), arms("x", **shares), strict=True)
    assert {after for before, after in moves if before != after} == {grown}


def test_experiments_are_independent():
    pairs = Counter(zip(arms("x", a=1, b=1), arms("y", a=1, b=1), strict=True))
    assert list(pairs.values()) == pytest.approx([1000] * 4, rel=0.1)
