"""`fabric.replies` for code with no event loop."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from reach_fabric.fabric.client.blocking import SyncFabric
    from reach_fabric.fabric.replies.client import OpenQuestion
    from reach_fabric.fabric.replies.intake import Taken


class SyncReplies:
    def __init__(self, fabric: "SyncFabric") -> None:
        self._run = fabric._run

    def open(self, person: str | None, limit: int = 100, skip: int = 0) -> list["OpenQuestion"]:
        return self._run(lambda fabric: fabric.replies.open(person, limit, skip))

    def handed(self, limit: int = 100, skip: int = 0) -> list["OpenQuestion"]:
        return self._run(lambda fabric: fabric.replies.handed(limit, skip))

    def of_task(self, task_id: str) -> "OpenQuestion | None":
        return self._run(lambda fabric: fabric.replies.of_task(task_id))

    def answer(
        self, person: str, code: str, answer: object, *, channel: str | None = None, by_operator: bool = False
    ) -> None:
        self._run(
            lambda fabric: fabric.replies.answer(
                person, code, answer, channel=channel, by_operator=by_operator
            )
        )

    def write(
        self,
        person: str,
        text: str,
        *,
        channel: str = "inbox",
        thread: str | None = None,
        id: str | None = None,
    ) -> "Taken":
        return self._run(
            lambda fabric: fabric.replies.write(person, text, channel=channel, thread=thread, id=id)
        )
