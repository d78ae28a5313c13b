"""95% intervals for a rate of sends, where it is people who were split at random."""

import math
from typing import NamedTuple

_Z = 1.959963984540054
_FEW_PEOPLE = 30


class Sample(NamedTuple):
    """Sums over people of each one's sends and hits, and of their products."""

    people: int
    sends: int
    hits: int
    sends_squared: int
    hits_squared: int
    sends_by_hits: int


class Interval(NamedTuple):
    middle: float
    low: float
    high: float


def rate_of(sample: Sample) -> Interval:
    """Wilson's interval, for as many sends as would tell as much if each went to another person."""
    rate = min(sample.hits / sample.sends, 1)
    size = _effective_size(sample, rate)
    pull = _Z**2 / size
    centre, margin = rate + pull / 2, _Z * math.sqrt((rate * (1 - rate) + pull / 4) / size)
    low, high = (centre - margin) / (1 + pull), (centre + margin) / (1 + pull)
    return Interval(rate, min(max(low, 0), rate), max(min(high, 1), rate))


def _effective_size(sample: Sample, rate: float) -> float:
    # With nothing to estimate it from, a person is taken to treat all their messages alike.
    least = sample.sends**2 / sample.sends_squared
    if sample.people < _FEW_PEOPLE or rate in (0, 1):
        return least
    scatter = sample.hits_squared - 2 * rate * sample.sends_by_hits + rate**2 * sample.sends_squared
    size = rate * (1 - rate) * sample.sends**2 / scatter if scatter > 0 else math.inf
    return min(size, sample.sends)


def difference(tried: Interval, baseline: Interval) -> Interval:
    """Newcombe's interval, which is made from the two rates' own."""
    middle = tried.middle - baseline.middle
    below = math.hypot(tried.middle - tried.low, baseline.high - baseline.middle)
    above = math.hypot(tried.high - tried.middle, baseline.middle - baseline.low)
    return Interval(middle, middle - below, middle + above)
