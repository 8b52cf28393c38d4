"""`python -m benchmarks.stub`: serves a fleet on loopback, until it is killed."""

import argparse
import asyncio
import gc
from functools import partial
from pathlib import Path

import uvloop

from benchmarks.stub.api import Api
from benchmarks.stub.connection import Connection
from benchmarks.stub.control import Control
from benchmarks.stub.world import World
from dispatcher.sandbox.credentials import serving_context
from dispatcher.sandbox.host import LOOPBACK

BACKLOG = 8192  # every watch of a large fleet connects at once


async def serve(options: argparse.Namespace) -> None:
    address = f"https://{LOOPBACK}:{options.port}"
    world = World(options.workers, options.slots, address, options.ca.read_bytes())
    api = Api(world, Control(world))
    server = await asyncio.get_running_loop().create_server(
        partial(Connection, api.answer),
        LOOPBACK,
        options.port,
        ssl=serving_context(options.certificate, options.key),
        backlog=BACKLOG,
    )
    await server.serve_forever()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.stub", description=__doc__)
    for name in ("port", "workers", "slots"):
        parser.add_argument(f"--{name}", type=int, required=True)
    for name in ("ca", "certificate", "key"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    gc.disable()  # its pauses would grow with the objects held, and be blamed on the dispatcher
    uvloop.run(serve(parser.parse_args()))


if __name__ == "__main__":
    main()
