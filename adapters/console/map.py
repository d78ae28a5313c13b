"""The map: agents and channels in columns, so that work flows from left to right."""

from collections import defaultdict
from dataclasses import dataclass
from graphlib import TopologicalSorter

from reach_fabric.fabric.store.glimpse import Pairs
from reach_fabric.protocols.address import CAMPAIGNS, CHANNEL, ROUTER
from reach_fabric.protocols.health import QueueOverview

WIDTH, HEIGHT = 188, 66
"""Of a box."""
_GAP, _MARGIN = 20, 12
_ACROSS, _DOWN = WIDTH + 60, HEIGHT + _GAP
_DEEPEST = 3
_MOST_LINES = 400


@dataclass(frozen=True)
class Box:
    queue: QueueOverview
    x: int
    y: int


@dataclass(frozen=True)
class Line:
    source: str
    target: str
    is_handoff: bool
    path: str


@dataclass(frozen=True)
class Map:
    boxes: list[Box]
    lines: list[Line]
    width: int
    height: int


def map_of(queues: list[QueueOverview], handoffs: Pairs, calls: Pairs) -> Map:
    by_address = {queue.address: queue for queue in queues}
    channels = {address for address in by_address if address.startswith(CHANNEL)}
    # What people write comes from the router's addresses, though the router did not send it.
    calls = {call for call in calls if call[0] != ROUTER} | {(ROUTER, channel) for channel in channels}
    calls.add((CAMPAIGNS, ROUTER))
    pairs = sorted(pair for pair in calls | handoffs if pair[0] != pair[1] and by_address.keys() >= set(pair))
    agents = by_address.keys() - channels - {ROUTER}
    columns = [*_by_depth(agents, [pair for pair in pairs if pair in calls], handoffs)]
    columns += [column for column in (sorted(by_address.keys() & {ROUTER}), sorted(channels)) if column]
    tallest = max(map(len, columns), default=0)
    boxes = {
        address: Box(
            by_address[address], _MARGIN + across * _ACROSS, _MARGIN + down * _DOWN + _inset(column, tallest)
        )
        for across, column in enumerate(columns)
        for down, address in enumerate(column)
    }
    grid = [[boxes[address] for address in column] for column in columns]
    lines = [Line(a, b, (a, b) not in calls, _path(boxes[a], boxes[b], grid)) for a, b in pairs[:_MOST_LINES]]
    width = len(columns) * _ACROSS - (_ACROSS - WIDTH) // 2 + _MARGIN
    return Map(list(boxes.values()), lines, max(width, 0), max(tallest * _DOWN - _GAP, 0) + 2 * _MARGIN)


def _inset(column: list[str], tallest: int) -> int:
    """A short column is centred, but stays on the first screen."""
    return (min(tallest, max(len(column), 6)) - len(column)) * _DOWN // 2


def _by_depth(agents: set[str], calls: list[tuple[str, str]], handoffs: Pairs) -> list[list[str]]:
    callers: dict[str, set[str]] = {agent: set() for agent in agents}
    for source, target in calls:
        if agents >= {source, target} and target not in _above(source, callers):
            callers[target].add(source)
    depths: dict[str, int] = {}
    for agent in TopologicalSorter(callers).static_order():
        depths[agent] = min(max((depths[caller] + 1 for caller in callers[agent]), default=0), _DEEPEST - 1)
    # An agent that only stands in goes right below the one it stands in for.
    neighbours = {agent: agent for agent in agents}
    for source, target in sorted(handoffs):
        if agents >= {source, target} and not callers[target]:
            depths[target], neighbours[target] = depths[source], neighbours[source]
    columns = defaultdict(list)
    for agent in sorted(agents, key=lambda a: (":" in a, neighbours[a], neighbours[a] != a, a)):
        columns[depths[agent]].append(agent)
    return [columns[depth] for depth in sorted(columns)]


def _above(agent: str, callers: dict[str, set[str]]) -> set[str]:
    found, unvisited = {agent}, [agent]
    while unvisited:
        fresh = callers[unvisited.pop()] - found
        found |= fresh
        unvisited += fresh
    return found


def _path(source: Box, target: Box, columns: list[list[Box]]) -> str:
    y, goal = source.y + HEIGHT // 2, target.y + HEIGHT // 2
    if source.x == target.x:
        x = source.x + WIDTH
        return f"M{x} {y + 16}C{x + 26} {y + 16} {x + 26} {goal - 16} {x} {goal - 16}"
    is_forward = source.x < target.x
    enter, leave = (0, WIDTH) if is_forward else (WIDTH, 0)
    between = [
        column for column in columns if min(source.x, target.x) < column[0].x < max(source.x, target.x)
    ]
    x = source.x + leave
    path = f"M{x} {y}"
    for column in between if is_forward else reversed(between):
        gap = _gap_in(column, y)
        path += f"{_curve(x, y, column[0].x + enter, gap)}H{column[0].x + leave}"
        x, y = column[0].x + leave, gap
    return path + _curve(x, y, target.x + enter, goal)


def _gap_in(column: list[Box], y: int) -> int:
    """The nearest height at which a line passes between its boxes."""
    gaps = [column[0].y - _GAP // 2, *(box.y + HEIGHT + _GAP // 2 for box in column)]
    return min(gaps, key=lambda gap: abs(gap - y)) if gaps[0] < y < gaps[-1] else y


def _curve(x1: int, y1: int, x2: int, y2: int) -> str:
    middle = (x1 + x2) // 2
    return f"C{middle} {y1} {middle} {y2} {x2} {y2}"
