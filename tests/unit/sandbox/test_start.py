"""A sandbox that cannot start says why, and leaves nothing."""

import sys
import tempfile

import pytest

from dispatcher.sandbox import Sandbox, SandboxError
from dispatcher.sandbox.real_kueue import provide_metrics_certificate


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    """Programs that fail at once, and a folder for the sandbox's own."""
    for name in ("etcd", "kube-apiserver", "kube-controller-manager"):
        (tmp_path / name).write_text("#!/bin/sh\necho the disk is full\nexit 3\n")
        (tmp_path / name).chmod(0o755)
    folder = tmp_path / "temporary"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(tmp_path))
    monkeypatch.delenv("KUEUE_BIN", raising=False)
    monkeypatch.delenv("KUEUE_CRDS", raising=False)
    monkeypatch.delenv("JOB_CRDS", raising=False)
    yield
    assert list(folder.iterdir()) == []


async def failure_to_start(workers=("worker1",)):
    with pytest.raises(SandboxError) as failure:
        async with Sandbox.start(workers):
            pass
    return str(failure.value)


async def test_a_program_that_exits_is_named_with_its_log():
    assert await failure_to_start() == (
        "etcd exited with status 3. Its log ends:\n  the disk is full"
    )


async def test_a_program_that_cannot_run_is_named(tmp_path):
    (tmp_path / "etcd").chmod(0o644)
    assert "cannot run etcd" in await failure_to_start()


async def test_a_missing_library_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "trustme", None)
    assert "pip install '.[sandbox]'" in await failure_to_start()


@pytest.mark.parametrize("workers", [["manager"], ["a", "a"], ["../a"], [""]])
async def test_workers_need_plain_names_of_their_own(workers):
    assert "cannot call a worker" in await failure_to_start(workers)


@pytest.mark.parametrize("variable", ["KUBEBUILDER_ASSETS", "KUEUE_CRDS", "KUEUE_BIN", "JOB_CRDS"])
async def test_a_path_that_does_not_exist_names_its_variable(variable, tmp_path, monkeypatch):
    monkeypatch.setenv(variable, str(tmp_path / "absent"))
    assert (await failure_to_start()).startswith(f"{variable} names")


async def test_a_real_kueue_needs_its_crds(tmp_path, monkeypatch):
    monkeypatch.setenv("KUEUE_BIN", str(tmp_path / "etcd"))
    assert "KUEUE_BIN needs KUEUE_CRDS" in await failure_to_start()


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("kind: Job", "has no CRD that stores workloads"),
        ("{", "cannot read CRDs from"),
        ("kind: CustomResourceDefinition", "cannot read CRDs from"),
    ],
)
async def test_a_folder_without_kueues_crds_is_refused(content, complaint, tmp_path, monkeypatch):
    (tmp_path / "some.yaml").write_text(content)
    monkeypatch.setenv("KUEUE_CRDS", str(tmp_path))
    assert complaint in await failure_to_start()


async def test_a_folder_without_job_crds_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("JOB_CRDS", str(tmp_path))
    assert "has no CRDs" in await failure_to_start()


def test_kueues_metrics_certificate_is_written_only_if_absent(tmp_path):
    provide_metrics_certificate(tmp_path / "certs")
    first = (tmp_path / "certs/tls.key").read_text()

    provide_metrics_certificate(tmp_path / "certs")

    assert (tmp_path / "certs/tls.key").read_text() == first


def test_a_metrics_certificate_that_cannot_be_written_gives_the_remedy(tmp_path):
    with pytest.raises(SandboxError, match="sudo install -d"):
        provide_metrics_certificate(tmp_path / "etcd" / "certs")
