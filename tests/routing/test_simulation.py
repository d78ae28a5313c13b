import pytest

from benchmarks.learning import POPULATIONS, TARGET, closed, simulate


@pytest.mark.parametrize(("name", "seed"), [("groups", 11), ("two channels", 12), ("weekly", 13)])
async def test_learning_closes_most_of_the_gap_on_people_it_was_not_tuned_on(name, seed):
    rounds = await simulate(POPULATIONS[name], seed, people=150, messages=25)
    assert closed(rounds[:1]) == 0 and closed(rounds[-10:]) >= TARGET


async def test_the_simulation_chooses_as_the_engine_does():
    runs = [
        await simulate(POPULATIONS["groups"], 1, 20, 12, through_engine) for through_engine in (False, True)
    ]
    assert runs[0] == runs[1] and len(set(runs[1][-1].choices)) == 3
