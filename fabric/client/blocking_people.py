"""`fabric.people` for code with no event loop."""

from collections.abc import Awaitable, Callable, Iterator
from typing import TYPE_CHECKING, Concatenate, ParamSpec, TypeVar

from reach_fabric.fabric.people.client import People
from reach_fabric.protocols.people import Person

if TYPE_CHECKING:
    from reach_fabric.fabric.client.blocking import SyncFabric

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[People, P], Awaitable[T]],
) -> Callable[Concatenate["SyncPeople", P], T]:
    def call(self: "SyncPeople", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._fabric._run(lambda fabric: method(fabric.people, *args, **kwargs))

    call.__doc__ = method.__doc__
    return call


class SyncPeople:
    def __init__(self, fabric: "SyncFabric") -> None:
        self._fabric = fabric

    get = _blocking(People.get)
    find = _blocking(People.find)
    count = _blocking(People.count)
    history = _blocking(People.history)
    add = _blocking(People.add)
    update = _blocking(People.update)
    mark_active = _blocking(People.mark_active)
    bind = _blocking(People.bind)
    unbind = _blocking(People.unbind)
    rebind = _blocking(People.rebind)
    unsubscribe = _blocking(People.unsubscribe)
    resubscribe = _blocking(People.resubscribe)
    suppress = _blocking(People.suppress)
    unsuppress = _blocking(People.unsuppress)
    import_file = _blocking(People.import_file)
    export = _blocking(People.export)
    erase = _blocking(People.erase)

    def all(self) -> Iterator[Person]:
        line = self._fabric._current()
        everyone = line.fabric.people.all()
        while person := line.wait(anext(everyone, None)):
            yield person
