"""A dispatcher for batch Jobs and RenderJobs. Its arguments, if any, are configuration files."""

import asyncio
import sys
from contextlib import suppress

from dispatcher import Dispatcher, with_adapters, with_config
from dispatcher_adapters import BatchJob
from renderjob.adapter import RenderJob

if __name__ == "__main__":
    dispatcher = Dispatcher(with_adapters(BatchJob(), RenderJob()), *map(with_config, sys.argv[1:]))
    with suppress(KeyboardInterrupt):
        asyncio.run(dispatcher.run())
