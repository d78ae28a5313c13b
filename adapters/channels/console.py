"""The console channel: each message is one block on stdout."""

import re
import sys

from reach_fabric.protocols.channel import Channel, ChannelSettings, SendFailed
from reach_fabric.protocols.delivery import Delivery
from reach_fabric.protocols.wording import inert


class ConsoleChannel(Channel[ChannelSettings]):
    async def send(self, delivery: Delivery) -> None:
        encoding = sys.stdout.encoding or "utf-8"
        block = self._block(delivery).encode(encoding, "backslashreplace").decode(encoding)
        try:
            # One write, so that blocks from several processes do not interleave.
            sys.stdout.write(block)
            sys.stdout.flush()
        except (OSError, ValueError) as error:
            raise SendFailed("transient", f"cannot write to stdout: {error}") from error

    def _block(self, delivery: Delivery) -> str:
        header = f"[{self.name}] message"
        if delivery.person is not None:
            header += f" to {delivery.person}"
        if delivery.sender is not None:
            header += f" from {delivery.sender}"
        message = delivery.message
        extras = [f"Attached: {file.name} ({file.size:,} bytes)" for file in message.attachments]
        if message.mentions:
            extras.append(f"Mentions: {', '.join(message.mentions)}")
        body = "\n\n".join(filter(None, (message.title, message.plain, "\n".join(extras))))
        # Only a header starts in the first column, so no text can pass for one.
        lines = [header, *(f"  | {line}".rstrip(" ") for line in re.split(r"\r?\n", body.rstrip("\r\n")))]
        return "".join(f"{inert(line)}\n" for line in lines)
