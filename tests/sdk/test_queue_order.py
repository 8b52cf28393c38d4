"""Guests decide who goes first, and when, in a replay."""

import struct

import orjson
import pytest
from typer.testing import CliRunner

from dispatcher.cli.main import app
from dispatcher.placement import Code
from dispatcher.wasm.native.messages import Hook, Tag
from tests.support import guests

HEADER = "apiVersion: multicluster-dispatcher.dev/v1alpha1"
FLEET = f"""{HEADER}
kind: SimulatedFleet
clusters: [{{name: oslo, quota: {{nvidia.com/gpu: 8}}}}]
"""
# Each job needs the whole fleet, and the others arrive while the first runs.
TRACE = """name,namespace,priority,submitSeconds,runSeconds,limitSeconds,nvidia.com/gpu
running,ops,0,0,100,,8
report,finance,0,10,100,600,8
train,ml,0,20,100,7200,8
build,ci,0,30,100,600,8
hotfix,ops,1,40,100,600,8
"""


def starts(folder, **args):
    """When each job starts, earliest first. `args` are those of a wasm plugin."""
    profile = {
        "plugins": {"multiPoint": {"enabled": [{"name": "Guest"}]}},
        "pluginConfig": [{"name": "Guest", "args": args}],
    }
    placement = orjson.dumps({"profiles": [profile]} if args else {}, default=str).decode()
    configuration = f"{HEADER}\nkind: DispatcherConfiguration\nplacement: {placement}"
    files = {"trace": TRACE, "fleet": FLEET, "config": configuration}
    for flag, text in files.items():
        (folder / flag).write_text(text)
    flags = [f"--{flag}={folder / flag}" for flag in files]
    done = CliRunner().invoke(app, ["simulate", *flags, "--output=json"], catch_exceptions=False)
    assert done.exit_code == 0, done.stderr
    jobs = [each for each in orjson.loads(done.stdout)["jobs"] if each["cluster"]]
    jobs.sort(key=lambda each: each["startSeconds"])
    return {each["name"]: each["startSeconds"] for each in jobs}


@pytest.mark.parametrize("language", ["rust", "go"])
def test_deadlines_reorder_the_jobs_of_one_priority(tmp_path, language):
    module = guests.example(language, "deadline")
    by_deadline = starts(tmp_path, guestPath=module, guestConfig={"namespaces": {"ci": 900}})

    assert list(starts(tmp_path))[:3] == ["running", "hotfix", "report"]
    assert list(by_deadline) == ["running", "hotfix", "build", "train", "report"]


def test_a_guest_is_asked_again_at_the_time_that_it_names(tmp_path):
    # The request is at 131072. WAITED follows JOB, whose length is 12 bytes in.
    waited = "(i64.load offset=131096 (i32.load (i32.const 131084)))"
    passes_later = f"(if (i64.ge_s {waited} (i64.const 60000)) (then (return (i32.const 0))))"
    in_a_minute = struct.pack("<4I", Tag.STATUS, 8, Code.UNSCHEDULABLE, 60_000)
    guest = guests.native_guest(passes_later, hook=Hook.PRE_FILTER, answer=in_a_minute)

    assert 60 <= starts(tmp_path, guestPath=guest)["running"] < 60.5


def test_a_guest_that_cannot_order_follows_its_failure_policy(tmp_path):
    broken = guests.native_guest("unreachable", hook=Hook.QUEUE_SORT)

    assert starts(tmp_path, guestPath=broken) == {}
    assert list(starts(tmp_path, guestPath=broken, failurePolicy="Ignore")) == list(
        starts(tmp_path)
    )
