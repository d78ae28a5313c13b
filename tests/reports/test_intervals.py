import random

import pytest

from reach_fabric.fabric.reports.intervals import Sample, difference, rate_of


def sample(people):
    """Of (sends, hits) for each person."""
    terms = [(1, n, k, n * n, k * k, n * k) for n, k in people]
    return Sample(*map(sum, zip(*terms, strict=True)))


def singles(hits, sends):
    return rate_of(sample([(1, 1)] * hits + [(1, 0)] * (sends - hits)))


@pytest.mark.parametrize(("hits", "sends"), [(81, 263), (15, 148), (0, 20), (1, 29), (40, 40)])
def test_with_one_send_each_the_bounds_are_where_the_score_test_starts_to_reject(hits, sends):
    rate, low, high = singles(hits, sends)
    assert low <= rate == hits / sends <= high and low < high
    for bound in low, high:
        assert (rate - bound) ** 2 == pytest.approx(
            1.96**2 * bound * (1 - bound) / sends, rel=1e-4, abs=1e-12
        )


def test_more_sends_to_people_who_treat_them_all_alike_tell_no_more():
    assert rate_of(sample([(10, 10)] * 30 + [(10, 0)] * 70)) == pytest.approx(singles(30, 100))
    assert rate_of(sample([(100, 50)])).low < 0.1


def test_intervals_hold_the_truth_about_19_times_in_20_although_people_differ():
    dice = random.Random(1)

    def arm():
        habits = ((dice.randint(1, 8), dice.choice([0.05, 0.05, 0.8])) for _ in range(80))
        return rate_of(sample((n, sum(dice.random() < habit for _ in range(n))) for n, habit in habits))

    rates = [arm() for _ in range(1000)]
    gaps = list(map(difference, rates[::2], rates[1::2]))
    assert 930 <= sum(low <= 0.3 <= high for _, low, high in rates) <= 970
    assert 460 <= sum(low <= 0 <= high for _, low, high in gaps) <= 490
