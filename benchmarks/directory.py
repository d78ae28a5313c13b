"""What a large directory costs: `python -m benchmarks.directory [PEOPLE] [TASKS]`."""

import asyncio
import resource
import sys
import tempfile
import time
from pathlib import Path

from reach_fabric import App

app = App("directory", config={"channels": {"mail": {"type": "console", "abilities": {"address": "email"}}}})


async def measure(people: int = 1_000_000, tasks: int = 100_000) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "people.csv")
        with path.open("w") as file:
            file.write("id,name,email,phone,timezone,language,tags\n")
            file.writelines(
                f"u{n},Name {n},user{n}@example.com,+49151{20_000_000 + n},Europe/Berlin,de,beta\n"
                for n in range(people)
            )
        async with app.test() as fabric:
            start = time.perf_counter()
            await fabric.people.import_file(path)
            print(f"import of {people:,} people: {time.perf_counter() - start:.0f} s")
            print(f"this process: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MiB")
            print(f"Redis: {(await fabric.overview()).memory_used / people:.0f} bytes a person")

            for first in range(0, tasks, 1000):
                addresses = (f"person:u{n % people}" for n in range(first, first + 1000))
                await asyncio.gather(*(fabric.tell(address, "later", delay=3600) for address in addresses))
            start = time.perf_counter()
            await fabric.people.erase("u0")
            print(f"erasing one among {tasks:,} tasks: {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    asyncio.run(measure(*map(int, sys.argv[1:])))
