"""`reach send`."""

import asyncio
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any, TextIO

from reach_fabric.cli.common import BAD_REQUEST, NOT_KNOWN
from reach_fabric.cli.output import err, print_json, progress_bar
from reach_fabric.cli.payloads import reader_for
from reach_fabric.cli.place import Place
from reach_fabric.fabric.client.fabric import Fabric
from reach_fabric.fabric.client.sender import make_request, target_of
from reach_fabric.protocols.errors import Rejected, Unconfirmed
from reach_fabric.protocols.identity import derived_id
from reach_fabric.protocols.wording import inert

_AT_ONCE = 256


async def send_one(
    place: Place, address: str, payload: str | None, as_text: bool, options: Mapping[str, Any], as_json: bool
) -> int:
    async with place.open() as fabric:
        task = await fabric.submit(address, (await reader_for(fabric, address, as_text))(payload), **options)
    print_json({"task_id": task.id}) if as_json else print(task.id)
    return 0


class _Batch:
    def __init__(
        self, fabric: Fabric, address: str, read: Callable[[str], Any], options: Mapping[str, Any]
    ) -> None:
        self._fabric, self._address, self._read, self._options = fabric, address, read, options
        self._repeats = Counter[str]()

    def check(self, file: TextIO) -> int:
        """Returns how many tasks it holds."""
        count, limits = 0, self._fabric._session.limits
        for number, line in _filled_lines(file):
            try:
                make_request(target_of(self._address, limits), self._read(line), self._options, limits)
            except Rejected as error:
                raise Rejected(f"line {number}: {error}\nNothing was sent.") from None
            count += 1
        return count

    async def send(self, line: str) -> str:
        options = dict(self._options)
        if once := options["idempotency_key"]:
            # By content, so that a file which is edited between two tries still sends each line once.
            digest = derived_id(line)
            self._repeats[digest] += 1
            options["idempotency_key"] = derived_id(once, digest, self._repeats[digest])
        return (await self._fabric.submit(self._address, self._read(line), **options)).id


def _filled_lines(file: TextIO) -> Iterator[tuple[int, str]]:
    file.seek(0)
    return ((number, line.removesuffix("\n")) for number, line in enumerate(file, 1) if line.strip())


async def send_lines(
    place: Place, address: str, source: TextIO, as_text: bool, options: Mapping[str, Any], as_json: bool
) -> int:
    """Every line is checked before any is sent."""
    with tempfile.TemporaryFile("w+", encoding="utf-8") as file:
        try:
            shutil.copyfileobj(source, file)
        except UnicodeError:
            raise Rejected(f"{source.name} is not UTF-8 text. Save it as UTF-8.") from None
        async with place.open() as fabric:
            batch = _Batch(fabric, address, await reader_for(fabric, address, as_text), options)
            total, lines = batch.check(file), _filled_lines(file)
            with progress_bar("sending", total) as advance:
                while some := list(islice(lines, _AT_ONCE)):
                    sends = await asyncio.gather(
                        *(batch.send(line) for _, line in some), return_exceptions=True
                    )
                    if code := _report([number for number, _ in some], sends, as_json):
                        err.print(f"Lines after {some[-1][0]} were not sent, nor any that has no id above.")
                        return code
                    advance(len(some))
    return 0


def _report(numbers: list[int], sends: list[str | BaseException], as_json: bool) -> int:
    """Returns the exit code, if this is where to stop."""
    said, code = set[str](), 0
    for number, sent in zip(numbers, sends, strict=True):
        if isinstance(sent, str):
            print_json({"line": number, "task_id": sent}) if as_json else print(sent)
            continue
        if not isinstance(sent, Rejected | Unconfirmed):
            raise sent
        code = max(code, NOT_KNOWN if isinstance(sent, Unconfirmed) else BAD_REQUEST)
        if as_json:
            print_json({"line": number, "error": type(sent).__name__, "message": str(sent)})
        elif str(sent) not in said:
            err.print(f"error: line {number}: {inert(str(sent))}", style="red")
            said.add(str(sent))
    return code
