"""Sets up the demo's fleet and its dispatcher, and takes them down again."""

import shutil
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from importlib.resources import files

import anyio
import yaml
from rich.console import Console
from rich.text import Text

from dispatcher.app.dispatcher import Dispatcher
from dispatcher.app.options import with_config, with_kubeconfig
from dispatcher.kube.errors import KubeError
from dispatcher.sandbox import Sandbox, SandboxError, manifests, programs
from dispatcher.sandbox.layout import DEMO
from dispatcher.settings.errors import ConfigurationError
from dispatcher.telemetry.logs import configure_logging

CONFIGURATION = "dispatcher.yaml"


class StepPrinter:
    """Prints each step with the elapsed time."""

    def __init__(self) -> None:
        self.console = Console(highlight=False, markup=False)
        self._began = time.monotonic()

    def say(self, step: str) -> None:
        elapsed = f"{time.monotonic() - self._began:4.0f} s  "
        self.console.print(Text.assemble((elapsed, "dim"), step), soft_wrap=True)


@asynccontextmanager
async def demo_fleet(steps: StepPrinter, *, with_dispatcher: bool) -> AsyncIterator[Sandbox]:
    """Raises a `ConfigurationError` for any expected failure, which is printed as one line."""
    failure: BaseException | None = None
    try:
        async with AsyncExitStack() as stack:
            with steps.console.status(""):
                workers = [worker.name for worker in DEMO.workers]
                sandbox = await stack.enter_async_context(Sandbox.start(workers, steps.say))
                await DEMO.apply_to(sandbox)
                configuration = sandbox.folder / CONFIGURATION
                configuration.write_bytes(files(__package__).joinpath(CONFIGURATION).read_bytes())
                log = stack.enter_context((sandbox.folder / "dispatcher.log").open("w"))
                tasks = await stack.enter_async_context(anyio.create_task_group())
                stack.callback(tasks.cancel_scope.cancel)
                tasks.start_soon(sandbox.supervise)
                if with_dispatcher:
                    steps.say("Starting the dispatcher, with the wasm plugin 'cost'")
                    configure_logging(stream=log)
                    options = with_config(configuration), with_kubeconfig(sandbox.kubeconfig)
                    await tasks.start(Dispatcher(*options).run)
            yield sandbox
    except* (SandboxError, ConfigurationError, KubeError) as failures:
        failure = failures
    finally:
        if not failure:
            steps.say("The fleet is stopped, and its files are removed")
    while isinstance(failure, BaseExceptionGroup):
        failure = failure.exceptions[0]
    if failure:
        raise ConfigurationError(str(failure))


async def run_sandbox(*, with_dispatcher: bool) -> None:
    steps = StepPrinter()
    async with demo_fleet(steps, with_dispatcher=with_dispatcher) as sandbox:
        job = manifests.job("example-", DEMO.namespace, DEMO.name, seconds=10)
        job["metadata"]["generateName"] = job["metadata"].pop("name")
        (sandbox.folder / "job.yaml").write_text(yaml.safe_dump(job))
        kubectl = "kubectl" if shutil.which("kubectl") else await programs.kubectl(steps.say)
        steps.say("The fleet is up until you press Ctrl-C. In another terminal:\n")
        commands = [f"export KUBECONFIG={sandbox.kubeconfig}"]
        if not with_dispatcher:
            commands.append(f"dispatcher run --config {sandbox.folder / CONFIGURATION} &")
        commands += [
            f"{kubectl} create -f {sandbox.folder / 'job.yaml'}",
            f"{kubectl} describe workloads",
            f"{kubectl} --context {DEMO.workers[0].name} get jobs,pods",
        ]
        for command in commands:
            steps.console.print(f"  {command}", soft_wrap=True)
        steps.console.print(f"\nLogs are in {sandbox.folder}", soft_wrap=True)
        await anyio.sleep_forever()
