"""The scene of each Python block in the manual, found by its page and a few of its words."""

import asyncio

SCENES = {}


def scene(page, words=""):
    def add(play):
        SCENES[page, words] = play
        return play

    return add


def texts(fabric):
    return [sent.text for sent in fabric.sent]


async def first_sent(fabric):
    async with asyncio.timeout(10):
        while not fabric.sent:
            await fabric.settle()
    return fabric.sent[0]


def returning(value):
    async def function(*arguments, **options):
        return value

    return function
