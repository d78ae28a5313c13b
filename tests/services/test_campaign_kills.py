from benchmarks.campaign import measure
from reach_fabric import Counts


async def test_a_campaign_whose_actors_and_redis_are_killed_twice_reaches_each_once(tmp_path):
    figures = await measure(4000, tmp_path, kills_redis=True)
    assert len(figures.outages) == 2
    assert figures.inboxes == {1: 4000}
    assert figures.counts == Counts(members=4000, sent=4000)
