"""A shop's chat desk: stock, order status, and refunds that a manager approves or the customer calls off.

It needs no model: `understand` goes by keywords, and is where one would go. Run as a script, it plays a
customer and the manager on the console. With a real channel in `CONFIG`, the agents stay as they are.

python -m examples.customer_service
"""

import asyncio
import re
from typing import Literal

from pydantic import BaseModel

from reach_fabric import App, Context, Fabric, Question, TaskFailed

CONFIG = {
    "channels": {"chat": {"type": "console", "abilities": {"replies": True}}},
    "people": {"manager": {"addresses": {"chat": "manager"}}, "sam": {"addresses": {"chat": "sam"}}},
}
STOCK = {"kettle": 12, "teapot": 0}
ORDERS = {"1001": ("sam", "kettle", 40, "delivered"), "1002": ("sam", "teapot", 25, "on its way")}

app = App("shop", config=CONFIG)


class Request(BaseModel):
    wants: Literal["stock", "status", "refund", "nothing", "unclear"]
    about: str = ""


class Ledger(BaseModel):
    refunded: bool = False


def understand(text: str) -> Request:
    text = text.casefold()
    if re.search(r"never ?mind|forget it", text):
        return Request(wants="nothing")
    if number := re.search(r"\b\d{4}\b", text):
        return Request(wants="refund" if re.search("refund|money back", text) else "status", about=number[0])
    product = next((product for product in STOCK if product in text), None)
    return Request(wants="stock", about=product) if product else Request(wants="unclear")


@app.agent
async def stock(ctx: Context, product: str) -> str:
    return f"We have {STOCK[product]} of the {product}." if STOCK[product] else f"The {product} is sold out."


@app.agent(state=Ledger)
async def orders(ctx: Context[Ledger], action: Literal["status", "refund"]) -> str:
    """Keyed by order, so that one is never refunded twice."""
    _, _, price, status = ORDERS[str(ctx.key)]
    if ctx.state.refunded:
        return f"Order {ctx.key} has been refunded."
    if action == "status":
        return f"Order {ctx.key} is {status}."
    ctx.state.refunded = True
    return f"Approved: ${price} for order {ctx.key} is on its way back to you."


@app.agent(subscribes="channel:chat")
async def desk(ctx: Context, text: str) -> None:
    """Keyed by person: a customer's messages come in order, and delay nobody else's."""
    ctx.tell(str(ctx.sender), await respond(ctx, understand(text)))


async def respond(ctx: Context, request: Request, *, is_busy: bool = False) -> str:
    if request.wants == "stock":
        return await ctx.ask(stock, request.about)
    if request.wants == "nothing":
        return "All right."
    if request.wants == "unclear":
        return (
            "I can look up stock and orders, and ask for refunds. Please name a product or an order number."
        )
    if request.about not in ORDERS or ORDERS[request.about][0] != ctx.key:
        return f"You have no order {request.about}."
    status = await ctx.ask(orders, "status", key=request.about)
    if request.wants == "status" or "refunded" in status:
        return status
    return (
        "One refund at a time, please: ask again in a moment."
        if is_busy
        else await refund(ctx, request.about)
    )


async def refund(ctx: Context, order: str) -> str:
    """While the manager thinks, the customer can still ask other things, or call it off."""
    _, product, price, _ = ORDERS[order]
    await ctx.submit(str(ctx.sender), "I have asked a manager, and will let you know.")
    question = Question(f"Refund ${price} to {ctx.key} for order {order} ({product})?", choices=["yes", "no"])
    approval = asyncio.ensure_future(ctx.ask("person:manager", question))
    while not approval.done():
        message = asyncio.ensure_future(ctx.receive())
        await asyncio.wait([approval, message], return_when=asyncio.FIRST_COMPLETED)
        if not message.done():
            message.cancel()
        elif (request := understand(message.result())).wants == "nothing":
            approval.cancel()
            return "All right, I have withdrawn the request."
        else:
            await ctx.submit(str(ctx.sender), await respond(ctx, request, is_busy=True))
    try:
        is_approved = approval.result().choice == "yes"
    except TaskFailed:
        return "I could not get hold of a manager. Please ask again."
    return await ctx.ask(orders, "refund", key=order) if is_approved else "Sorry, the manager said no."


async def play(fabric: Fabric, pause: float = 0.5) -> None:
    async def say(person: str, text: str) -> None:
        print(f"{person}> {text}", flush=True)
        await fabric.replies.write(person, text, channel="chat")
        # Until the desk has had its say: a refund keeps its task and its question open.
        while (await fabric.overview()).open > 2 * len(await fabric.replies.open("manager")):
            await asyncio.sleep(0.05)
        await asyncio.sleep(pause)  # What an actor prints takes a moment to show.

    await say("sam", "Do you have the kettle?")
    await say("sam", "Where is order 1002?")
    await say("sam", "I want a refund for 1002")
    await say("sam", "never mind")
    await say("manager", "yes")
    await say("sam", "Please refund order 1001")
    (question,) = await fabric.replies.open("manager")
    await say("manager", f"Yes. #{question.code}")


async def main() -> None:
    async with app.run() as fabric:
        await play(fabric)


if __name__ == "__main__":
    asyncio.run(main())
