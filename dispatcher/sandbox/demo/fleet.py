"""Sets up the demo's fleet and its dispatcher, and takes them down again."""

import shlex
import shutil
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from importlib.resources import files
from pathlib import Path

import anyio
import yaml
from rich.console import Console
from rich.text import Text

from dispatcher.app.dispatcher import Dispatcher
from dispatcher.app.options import Option, with_config, with_kubeconfig, with_webhook
from dispatcher.kube.errors import KubeError
from dispatcher.kube.resources import CLUSTER_ROLES, Json
from dispatcher.kueue import api
from dispatcher.sandbox import Sandbox, SandboxError, manifests, programs
from dispatcher.sandbox.demo import webhook
from dispatcher.sandbox.host import LOOPBACK
from dispatcher.sandbox.layout import DEMO
from dispatcher.sandbox.resources import new
from dispatcher.settings.errors import ConfigurationError
from dispatcher.telemetry.logs import configure_logging

CONFIGURATION = "dispatcher.yaml"
_EXAMPLE_SECONDS = 300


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
                await sandbox.manager.apply(_job_owner_role())
                configuration = _write_configuration(sandbox)
                log = stack.enter_context((sandbox.folder / "dispatcher.log").open("w"))
                tasks = await stack.enter_async_context(anyio.create_task_group())
                stack.callback(tasks.cancel_scope.cancel)
                tasks.start_soon(sandbox.supervise)
                if with_dispatcher:
                    steps.say("Starting the dispatcher, with the wasm plugin 'cost'")
                    configure_logging(stream=log)
                    options = with_config(configuration), with_kubeconfig(sandbox.kubeconfig)
                    await tasks.start(Dispatcher(*options, await _add_webhook(sandbox)).run)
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


def _job_owner_role() -> Json:
    """As with the chart, `view` and `edit` are then enough for `status`, `explain` and `logs`."""
    kinds = api.WORKLOADS, api.LOCAL_QUEUES
    rule = {"apiGroups": [api.GROUP], "resources": [kind.plural for kind in kinds]}
    role = new(CLUSTER_ROLES, "job-owner", rules=[rule | {"verbs": ["get", "list", "watch"]}])
    role["metadata"]["labels"] = {"rbac.authorization.k8s.io/aggregate-to-view": "true"}
    return role


def _write_configuration(sandbox: Sandbox) -> Path:
    settings = yaml.safe_load(files(__package__).joinpath(CONFIGURATION).read_text())
    settings["remotePods"]["bindAddress"] = f"{LOOPBACK}:{sandbox.reserve_port()}"
    path = sandbox.folder / CONFIGURATION
    path.write_text(yaml.safe_dump(settings, sort_keys=False))
    return path


async def _add_webhook(sandbox: Sandbox) -> Option:
    """Not in the file: a user's own dispatcher may not serve it, and then no job could be made."""
    address, certificates = f"{LOOPBACK}:{sandbox.reserve_port()}", sandbox.certificates
    await sandbox.manager.apply(webhook.registration(address, certificates.ca))
    return with_webhook(address, certificates.certificate.parent)


async def run_sandbox(*, with_dispatcher: bool) -> None:
    steps = StepPrinter()
    async with demo_fleet(steps, with_dispatcher=with_dispatcher) as sandbox:
        job = manifests.job("example", DEMO.namespace, DEMO.name, seconds=_EXAMPLE_SECONDS)
        job["spec"]["template"]["metadata"]["annotations"][manifests.LOG_RATE] = "1"
        (sandbox.folder / "job.yaml").write_text(yaml.safe_dump(job))
        commands = [f"export KUBECONFIG={shlex.quote(str(sandbox.kubeconfig))}"]
        if not shutil.which("kubectl"):
            folder = (await programs.kubectl(steps.say)).parent
            commands.append(f'export PATH={shlex.quote(str(folder))}:"$PATH"')
        if not with_dispatcher:
            commands.append(f"dispatcher run --config {sandbox.folder / CONFIGURATION} &")
        commands += [
            f"kubectl create -f {sandbox.folder / 'job.yaml'}",
            "kubectl describe job example",
            "kubectl get pods -o wide",
            "kubectl logs -f job/example",
            "kubectl exec -it job/example -- sh",
            "dispatcher explain example",
        ]
        steps.say("The fleet is up until you press Ctrl-C. In another terminal:\n")
        for command in commands:
            steps.console.print(f"  {command}", soft_wrap=True)
        workers = ", ".join(worker.name for worker in DEMO.workers)
        steps.console.print(f"\nThose all use the manager. The other contexts are {workers}.")
        steps.console.print(f"Logs are in {sandbox.folder}", soft_wrap=True)
        await anyio.sleep_forever()
