"""Stream a model's tokens from an agent to a reader, which starts over when the agent does.

The stand-in drops its first stream halfway, to show that.

python -m examples.streaming "Explain the actor model in three sentences."
"""

import asyncio
import sys

from openai import AsyncOpenAI
from openinference.instrumentation.openai import OpenAIInstrumentor

from examples.endpoint import model_endpoint, model_name
from reach_fabric import App, Context, Task

app = App("streaming")


@app.agent(name="chat")
class Chat:
    """Answer a prompt, token by token."""

    def __init__(self) -> None:
        # This runs in the agent's own process, which is the one to instrument.
        if not (instrumentor := OpenAIInstrumentor()).is_instrumented_by_opentelemetry:
            instrumentor.instrument()
        self.client = AsyncOpenAI(max_retries=0)  # The fabric retries.

    async def __call__(self, ctx: Context, prompt: str) -> str:
        tokens = []
        async with await self.client.chat.completions.create(
            model=model_name(), messages=[{"role": "user", "content": prompt}], stream=True
        ) as stream:
            async for chunk in stream:
                if chunk.choices and (token := chunk.choices[0].delta.content):
                    ctx.emit(token)
                    tokens.append(token)
        return "".join(tokens)

    async def aclose(self) -> None:
        await self.client.close()


async def print_live(task: Task[str]) -> None:
    # `run`, unlike `attempt`, also counts the fresh start after a deploy or a handoff.
    shown_run = None
    async for event in task.events():
        if event.kind == "data":
            if shown_run not in (None, event.run):
                print("\n[cut off, starting over]")
            shown_run = event.run
            print(event.text, end="", flush=True)
    print()


async def main(prompt: str) -> None:
    async with app.run() as fabric:
        task = await fabric.submit(Chat, prompt)
        await print_live(task)
        await task.result()  # Raises if the last attempt failed too.


if __name__ == "__main__":
    with model_endpoint(streams_to_cut=1):
        asyncio.run(main(" ".join(sys.argv[1:]) or "Explain the actor model in three sentences."))
