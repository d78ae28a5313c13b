"""The app that the A2A TCK is run against. The kit says what it wants of an agent by each message's id."""

from reach_fabric import A2AMessage, App, Artifact, Context, Part, Permanent, Question

# The kit registers push URLs at example.com, on tasks that have ended, so nothing is sent there.
app = App("tck", config={"gateway": {"port": 8700, "allow_urls": ["127.0.0.1", "example.com"]}})

_FILE = {"filename": "output.txt", "media_type": "text/plain"}
_PARTS = {
    "artifact-text": Part(text="Generated text content"),
    "artifact-file-url": Part(url="https://example.com/output.txt", **_FILE),
    "artifact-file": Part(raw=b"file", **_FILE),
    "artifact-data": Part(data={"key": "value", "count": 42}),
    "stream-artifact-text": Part(text="Streamed text content"),
    "stream-artifact-file": Part(raw=b"file", **_FILE),
}


@app.agent
async def subject(ctx: Context, message: A2AMessage) -> A2AMessage | Artifact | str:
    """Plays the scenarios of the A2A TCK."""
    while (scenario := message.message_id.removeprefix("tck-")).startswith("input-required"):
        message = (await ctx.ask_caller(Question("What next?", schema=A2AMessage))).value
    ctx.progress("working")
    if scenario.startswith("message-response"):
        return A2AMessage(parts=[Part(text="Direct message response")])
    if scenario.startswith("reject-task"):
        raise Permanent("rejected")
    if scenario.startswith("test-resubscribe"):
        await ctx.sleep(4)
    if scenario.startswith("stream-artifact-chunked"):
        ctx.emit("chunk-1 ")
        ctx.emit("chunk-2")
        return "chunk-1 chunk-2"
    parts = [part for name, part in _PARTS.items() if scenario.startswith(name)]
    return Artifact(parts=parts[:1]) if parts else "Hello from TCK"
