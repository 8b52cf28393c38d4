"""The project's image, built and run by buildah with no registry and no container engine.

`python -m tests.support.image FOLDER` builds it into that folder. It needs root, buildah and
debootstrap. The base is made on the first run, and kept.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

from tests.support.dispatchers import Command

ROOT = Path(__file__).parents[2]
BASE, IMAGE = "localhost/base", "localhost/dispatcher"

_PACKAGES = "ca-certificates,python3,python3-venv,python-is-python3"  # bookworm has Python 3.11
_AUTHORITIES = "/etc/ssl/certs"
_WRITABLE_BY_ALL = ("/tmp", "/var/tmp", "/run/lock")


class Store:
    """buildah's images and containers, all in one folder."""

    def __init__(self, folder):
        self.folder = folder = Path(folder).absolute()
        self.flags = f"--root={folder}/images", f"--runroot={folder}/run", "--storage-driver=vfs"

    def buildah(self, *arguments):
        command = ["buildah", *self.flags, *arguments]
        return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()

    def make_base(self):
        root = self.folder / "base"
        shutil.rmtree(root, ignore_errors=True)
        options = "--variant=minbase", f"--include={_PACKAGES}"
        subprocess.run(["debootstrap", *options, "bookworm", root], check=True)
        for pattern in "usr/lib/**/*.pyc", "var/cache/apt/**/*.deb":  # as in Python's images
            for file in list(root.glob(pattern)):
                file.unlink()
        with self.container("scratch") as container:
            self.buildah("add", container.name, root, "/")
            self.buildah("commit", container.name, BASE)
        shutil.rmtree(root)

    def build(self, name, context, *options):
        """pip trusts what this machine trusts, and no layer keeps that."""
        trust = f"--volume={_AUTHORITIES}:{_AUTHORITIES}:ro"
        fixed = "--isolation=chroot", "--pull-never", trust
        self.buildah("build", *fixed, f"--tag={name}", *options, context)

    @contextmanager
    def container(self, image=IMAGE):
        name = self.buildah("from", "--pull-never", image)
        try:
            yield Container(self, name)
        finally:
            self.buildah("rm", name)


class Container:
    def __init__(self, store, name):
        self.name = name
        self.root = Path(store.buildah("mount", name))
        self._store = store

    @property
    def entry_point(self):
        described = json.loads(self._store.buildah("inspect", self.name))
        return described["OCIv1"]["config"]["Entrypoint"]

    @asynccontextmanager
    async def start(self, *command, volumes=None, env=None):
        """As the image's user, on this machine's network. `volumes` are `FOLDER:MODE`, by path.

        buildah cannot make the root read-only, so it does that to each folder that all may write.
        """
        closed = {path: f"{self.root}{path}:ro" for path in _WRITABLE_BY_ALL}
        options = [f"--env={name}={value}" for name, value in (env or {}).items()]
        for path, source in (closed | (volumes or {})).items():
            folder, _, mode = source.rpartition(":")
            # buildah would follow the link /var/run to this machine's /run, not to the image's.
            options.append(f"--volume={folder}:{path.replace('/var/run/', '/run/')}:{mode}")
        run = *self._store.flags, "run", "--isolation=chroot", *options, self.name, "--"
        async with Command.start(*run, *command, program="buildah") as started:
            try:
                yield started
            finally:
                if started.process.returncode is None:
                    for pid in processes_under(started.process.pid):
                        with suppress(ProcessLookupError):
                            os.kill(pid, signal.SIGKILL)

    async def output(self, *command, **options):
        async with self.start(*command, **options) as started:
            assert await started.exit_status() == 0, started.output
        return started.output


def processes_under(pid):
    """Its descendants, each before its own."""
    listed = subprocess.run(["ps", "-o", "pid=", "--ppid", str(pid)], capture_output=True).stdout
    return [each for child in map(int, listed.split()) for each in (child, *processes_under(child))]


def main(folder):
    if os.geteuid() or not all(map(shutil.which, ("buildah", "debootstrap"))):
        sys.exit("building the image needs root, and Debian's packages buildah and debootstrap")
    store = Store(folder)
    store.folder.mkdir(parents=True, exist_ok=True)
    if BASE not in store.buildah("images", "--format={{.Name}}").split():
        store.make_base()
    store.build(IMAGE, ROOT, f"--build-arg=BASE={BASE}")
    store.buildah("rmi", "--prune")
    sys.stdout.write(store.buildah("images") + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
