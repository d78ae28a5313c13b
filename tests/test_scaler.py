import pytest

from reach_fabric.fabric.scaling import Scaler
from reach_fabric.protocols.health import QueueOverview
from reach_fabric.protocols.limits import Replicas


def follow(backlogs, bounds=(0, 8), **state):
    """The replicas wanted at each second, with 10 slots each and an `idle` of 3 seconds."""
    scaler, state = Scaler(0, 0), {"tripped": False, **state}
    queues = [
        QueueOverview("a", True, ready=n, running=0, waiting=0, hosts=[], open=n, **state) for n in backlogs
    ]
    return [scaler.wanted(queue, Replicas(*bounds), 10, 3, now) for now, queue in enumerate(queues)]


@pytest.mark.parametrize(
    ("backlogs", "wanted"),
    [
        ([0, 1, 0, 0, 0, 0], [0, 1, 1, 1, 1, 0]),
        ([0, 500, 0, 0], [0, 1, 1, 1]),
        ([35, 35, 500, 500], [1, 4, 4, 8]),
        ([50, 50, 20, 20, 20, 20], [1, 5, 5, 5, 5, 2]),
    ],
    ids=["one task", "a short burst", "a lasting backlog", "a backlog that shrinks"],
)
def test_replicas_follow_a_backlog_that_lasts(backlogs, wanted):
    assert follow(backlogs) == wanted


def test_the_range_holds():
    assert follow([0, 500, 500], (2, 3)) == [2, 2, 3]


def test_neither_a_pause_nor_an_outage_is_cured_by_more_replicas():
    assert follow([500] * 3, paused=True) == [0, 0, 0]
    assert follow([500] * 3, tripped=True) == [1, 1, 1]
