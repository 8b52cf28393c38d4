"""A dispatcher with `remotePods` on, and real kubectl for a user of one namespace."""

import os
import pty
import subprocess
from contextlib import asynccontextmanager

import anyio

from dispatcher.app.options import with_remote_pods
from dispatcher.kube.resources import ObjectKey, Resource
from dispatcher.sandbox import programs
from dispatcher.sandbox.host import LOOPBACK
from dispatcher.sandbox.resources import new
from tests.support.dispatchers import Command, write_file
from tests.support.roles import wait_until_bound

ROLES = Resource("rbac.authorization.k8s.io", "v1", "Role", "roles")
ROLE_BINDINGS = Resource("rbac.authorization.k8s.io", "v1", "RoleBinding", "rolebindings")
_PART_OF_EDIT = {"apiGroups": [""], "resources": ["pods/portforward"], "verbs": ["create"]}


def remote_pods_settings(fleet, **settings):
    """For `run_command(fleet, remotePods=...)`. Each call takes another port on loopback."""
    address = f"{LOOPBACK}:{fleet.sandbox.reserve_port()}"
    return {"enabled": True, "bindAddress": address, **settings}


def remote_pods(fleet, **settings):
    """For `dispatching(fleet, remote_pods(fleet))`"""
    return with_remote_pods(**remote_pods_settings(fleet, **settings))


class Kubectl:
    """`await kubectl("logs", "job/a")` gives what it printed, and fails the test if it failed."""

    def __init__(self, program, kubeconfig, namespace):
        self.kubeconfig = kubeconfig
        self._program = program
        cache = kubeconfig.parent / "kubectl"
        self._flags = "--kubeconfig", kubeconfig, "--cache-dir", cache, "--namespace", namespace

    async def __call__(self, *arguments, **options):
        __tracebackhide__ = True
        result = await self.run(*arguments, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    async def run(self, *arguments, stdin=None, env=None):
        """Its `returncode`, and its `stdout` and `stderr` as text."""
        source = {"input": stdin.encode()} if stdin else {"stdin": subprocess.DEVNULL}
        return await self._run(arguments, env={**os.environ, **(env or {})}, **source)

    async def at_a_terminal(self, *arguments, typed):
        """As `run`, with a terminal for its input, at which that has been typed."""
        keyboard, terminal = pty.openpty()
        try:
            os.write(keyboard, typed.encode())
            return await self._run(arguments, stdin=terminal)
        finally:
            os.close(keyboard)
            os.close(terminal)

    async def _run(self, arguments, **options):
        with anyio.fail_after(30):
            command = [self._program, *self._flags, *arguments]
            result = await anyio.run_process(command, check=False, **options)
        result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode()
        return result

    @asynccontextmanager
    async def start(self, *arguments, env=None):
        """A `Command` that runs until the block ends, for `logs -f` and `port-forward`."""
        async with Command.start(
            *self._flags, *arguments, program=self._program, env={**os.environ, **(env or {})}
        ) as command:
            yield command


async def kubectl_as_user(fleet, name="user", rules=None):
    """The user has `rules`, or else the role `edit`, in the fleet's namespace on the manager."""
    manager, account = fleet.manager.cluster, ObjectKey(fleet.namespace, name)
    access = await manager.service_account(account)
    role = new(ROLES, name, fleet.namespace, rules=rules or [_PART_OF_EDIT])
    bound = {"kind": "Role", "name": name} if rules else {"kind": "ClusterRole", "name": "edit"}
    subjects = [{"kind": "ServiceAccount", **account._asdict()}]
    binding = new(ROLE_BINDINGS, name, fleet.namespace, roleRef=bound, subjects=subjects)
    await manager.apply(role, binding)
    await wait_until_bound(manager, role, account)
    return Kubectl(await programs.kubectl(), write_file(fleet, access.kubeconfig), fleet.namespace)
