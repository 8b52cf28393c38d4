"""`dispatcher demo` and `dispatcher sandbox up`, from a wheel and outside the checkout.

Each starts a fleet of its own, so this folder sorts before the one that holds the shared fleet.
"""

import os
import re
import signal
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import anyio
import pytest
import yaml

from dispatcher.kueue import api
from dispatcher.sandbox import programs
from tests.support.dispatchers import Command
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"
START_SECONDS = 240  # the first start downloads


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The command of a wheel built just now. Only its dependencies are borrowed."""
    folder = tmp_path_factory.mktemp("installed")
    venv.create(folder, symlinks=True)
    [site_packages] = folder.glob("lib/*/site-packages")
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run(
        [*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", folder, ROOT], check=True
    )
    [wheel] = folder.glob("*.whl")
    subprocess.run(
        [*pip, "--python", folder / "bin/python", "install", "--no-deps", wheel], check=True
    )
    (site_packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "bin/dispatcher"


@pytest.fixture
def start(installed, tmp_path):
    def start(*arguments, **variables):
        environment = {**os.environ, "TMPDIR": str(tmp_path), "COLUMNS": "160", **variables}
        return Command.start(*arguments, program=installed, cwd=tmp_path, env=environment)

    return start


def assert_nothing_is_left_in(folder):
    assert list(folder.iterdir()) == []
    commands = subprocess.run(
        ["ps", "-eww", "-o", "args"], capture_output=True, text=True, check=True
    )
    assert str(folder) not in commands.stdout


async def test_the_demo_completes_a_dozen_jobs_on_three_workers_and_cleans_up(start, tmp_path):
    async with start("demo") as demo:
        assert await demo.exit_status() == 0, demo.output

    rows = re.findall(r"^ *(\S+) +\d+ +Complete +(worker\d) +(.+)$", demo.output, re.MULTILINE)
    assert len(rows) == 12
    assert "Traceback" not in demo.output
    assert rows[0][1] == "worker1"  # the cheapest
    assert "cost" in rows[0][2]
    assert {worker for _, worker, _ in rows} == {"worker1", "worker2", "worker3"}
    job, worker, _ = rows[-1]
    assert re.search(rf"^{job}-\w+ .* Completed .* multikueue-{worker} ", demo.output, re.MULTILINE)
    assert f"kubectl logs job/{job}\nThis container pretends to run on {worker}." in demo.output
    assert_nothing_is_left_in(tmp_path)


async def test_ctrl_c_during_the_start_cleans_up(start, tmp_path):
    async with start("demo") as demo:
        await demo.says("is ready", timeout=START_SECONDS)

        demo.process.send_signal(signal.SIGINT)

        assert await demo.exit_status() == 130
    assert "Traceback" not in demo.output
    assert_nothing_is_left_in(tmp_path)


async def test_the_sandbox_serves_kubectl_and_kueues_own_samples_until_ctrl_c(start, tmp_path):
    program = await programs.kubectl()
    upstream = {"KUEUE_CRDS": str(SHARED / "kueue-crds")} if SHARED.is_dir() else {}

    async def kubectl(*arguments, text=None):
        options = ["--kubeconfig", kubeconfig, "--cache-dir", kubeconfig.parent / "cache"]
        done = await anyio.run_process([program, *options, *arguments], input=text, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode().strip()

    async def run_to_completion(job):
        name = await kubectl("create", "-f", "-", "-o", "name", text=yaml.safe_dump(job).encode())
        await kubectl("wait", "--for=condition=Complete", "--timeout=60s", name)

    async with start("sandbox", "up", **upstream) as sandbox:
        await sandbox.says("Logs are in", timeout=START_SECONDS)
        kubeconfig = Path(re.search(r"KUBECONFIG=(\S+)", sandbox.output)[1])

        await kubectl("create", "-f", kubeconfig.parent / "job.yaml")
        await eventually(lambda: kubectl("logs", "job/example"), lambda log: "line 1 " in log)
        await kubectl("create", "rolebinding", "ann", "--clusterrole=edit", "--user=ann")
        await eventually(lambda: kubectl("get", "workloads", "--as=ann"), lambda w: "example" in w)
        await kubectl("run", "alone", "--image=app", f"--labels={api.QUEUE_NAME}=demo")
        await eventually(lambda: kubectl("logs", "alone"), lambda log: "run on worker" in log)
        if upstream:
            await kubectl("apply", "-f", SHARED / "sample-jobs/multikueue-setup.yaml")
            sample = yaml.safe_load((SHARED / "sample-jobs/sample-job.yaml").read_text())
            await run_to_completion(sample)
            clusters = await kubectl("get", "workloads", "-o", "jsonpath={..status.clusterName}")
            assert "multikueue-test-worker1" in clusters.split()

        sandbox.process.send_signal(signal.SIGINT)

        assert await sandbox.exit_status() == 0
    assert "Traceback" not in sandbox.output
    assert_nothing_is_left_in(tmp_path)
