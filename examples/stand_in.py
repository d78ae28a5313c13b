"""A local server that speaks OpenAI's Chat Completions API. It is not a model: it fills in blanks by rule.

It calls each offered tool twice, then answers: through the output tool if there is one, else in text.
The same request always gets the same answer.
"""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]

OUTPUT_TOOL = "final_result"
"""The tool through which pydantic-ai collects a typed output."""


def placeholder(schema: Json, label: str) -> Any:
    """A value for a schema of objects, lists and strings, in which each string says where it stands."""
    if schema["type"] == "object":
        return {name: placeholder(part, f"{label} {name}") for name, part in schema["properties"].items()}
    if schema["type"] == "array":
        return [placeholder(schema["items"], f"{label} {number}") for number in (1, 2)]
    return f"<{label}>"


def tool_call(tool: Json, label: str) -> Json:
    function = {"name": tool["name"], "arguments": json.dumps(placeholder(tool["parameters"], label))}
    return {"id": f"{tool['name']}-{label}", "type": "function", "function": function}


def message_for(request: Json) -> Json:
    tools = {tool["function"]["name"]: tool["function"] for tool in request.get("tools", ())}
    output_tool, latest = tools.pop(OUTPUT_TOOL, None), request["messages"][-1]
    if tools and latest["role"] != "tool":
        calls = [tool_call(tool, label) for tool in tools.values() for label in ("first", "second")]
        return {"role": "assistant", "tool_calls": calls}
    if output_tool:
        return {"role": "assistant", "tool_calls": [tool_call(output_tool, "stand-in")]}
    return {"role": "assistant", "content": f"<stand-in answer to: {latest['content']}>"}


def response(request: Json, kind: str, **choice: Any) -> Json:
    choices = [{"index": 0, **choice}]
    return {"id": "stand-in", "object": kind, "created": 1, "model": request["model"], "choices": choices}


def completion(request: Json) -> Json:
    message = message_for(request)
    reason = "tool_calls" if "tool_calls" in message else "stop"
    return response(request, "chat.completion", message=message, finish_reason=reason)


def stream(request: Json) -> list[str]:
    """A text answer as server-sent events, a word in each."""
    first, *rest = message_for(request)["content"].split(" ")
    choices = [{"delta": {"content": token}} for token in (first, *(f" {word}" for word in rest))]
    choices.append({"delta": {}, "finish_reason": "stop"})
    chunks = [json.dumps(response(request, "chat.completion.chunk", **choice)) for choice in choices]
    return [f"data: {chunk}\n\n" for chunk in (*chunks, "[DONE]")]


class Server(ThreadingHTTPServer):
    streams_to_cut = 0


class Handler(BaseHTTPRequestHandler):
    server: Server

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        streams = request.get("stream")
        parts = stream(request) if streams else [json.dumps(completion(request))]
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream" if streams else "application/json")
        self.send_header("Content-Length", str(sum(map(len, parts))))
        self.end_headers()
        if streams and self.server.streams_to_cut:
            self.server.streams_to_cut -= 1
            parts = parts[: len(parts) // 2]
        for part in parts:
            self.wfile.write(part.encode())

    def log_message(self, format: str, *args: Any) -> None:
        pass


@contextmanager
def stand_in(streams_to_cut: int = 0) -> Iterator[str]:
    """Yields its base URL. It drops the connection halfway through its first `streams_to_cut` streams."""
    with Server(("127.0.0.1", 0), Handler) as server:
        server.streams_to_cut = streams_to_cut
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()
