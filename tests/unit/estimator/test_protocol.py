"""The bytes on the wire, spelled out by field number, and so independent of our .proto."""

import subprocess
import sys
from pathlib import Path

import pytest

from dispatcher.estimator import estimator_pb2 as pb
from dispatcher.estimator import protocol
from dispatcher.kube.resources import JOBS, ObjectKey
from dispatcher.placement.job import PodSet
from tests.support.asking import unschedulable_request

ROOT = Path(__file__).parents[3]
AFFINITY = {
    "nodeSelectorTerms": [
        {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["a"]}]},
        {"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["n"]}]},
    ]
}
TOLERATION = {"key": "k", "operator": "Equal", "value": "v", "effect": "e", "tolerationSeconds": 5}
SPEC = {
    "containers": [{"resources": {"requests": {"cpu": "0.5"}}}],
    "nodeSelector": {"disk": "ssd"},
    "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": AFFINITY}},
    "tolerations": [TOLERATION],
    "priorityClassName": "high",
}
POD_SET = PodSet("main", 3, {"spec": SPEC})
DEMAND = protocol.PodRequirements({"cpu": 500}, {"disk": "ssd"}, AFFINITY, (TOLERATION,))


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def wire(*fields):
    """Of pairs of a field's number and its value."""
    encoded = b""
    for number, value in fields:
        if isinstance(value, int):
            encoded += varint(number << 3) + varint(value)
        else:
            content = value.encode() if isinstance(value, str) else value
            encoded += varint(number << 3 | 2) + varint(len(content)) + content
    return encoded


CPU = wire((1, "cpu"), (2, wire((1, "500m"))))
DISK = wire((1, "disk"), (2, "ssd"))
TERMS = wire(
    (1, wire((1, wire((1, "zone"), (2, "In"), (3, "a"))))),
    (1, wire((2, wire((1, "metadata.name"), (2, "NotIn"), (3, "n"))))),
)
TOLERATES = wire((1, "k"), (2, "Equal"), (3, "v"), (4, "e"), (5, 5))
OLD_CLAIM = wire((1, TERMS), (2, DISK), (3, TOLERATES))
NEW_CLAIM = wire((2, DISK), (4, TERMS), (5, TOLERATES))
CLAIM = OLD_CLAIM + wire((4, TERMS), (5, TOLERATES))


def test_requests_carry_both_generations():
    of_replica = wire((1, CLAIM), (2, CPU), (3, "team"), (4, "high"), (5, CPU))
    of_component = wire((1, CLAIM), (2, CPU), (3, "high"), (4, CPU))
    reference = wire((1, "batch/v1"), (2, "Job"), (3, "team"), (4, "train"))

    requests = (
        protocol.replicas_request("a", "team", POD_SET),
        protocol.sets_request("a", "team", [POD_SET]),
        unschedulable_request("a", JOBS, ObjectKey("team", "train"), 300),
    )

    assert [each.SerializeToString(deterministic=True) for each in requests] == [
        wire((1, "a"), (2, of_replica)),
        wire((1, "a"), (2, wire((1, "main"), (2, of_component), (3, 3))), (3, "team")),
        wire((1, "a"), (2, reference), (3, 300 * 10**9)),
    ]


@pytest.mark.parametrize(
    ("kind", "encoded"),
    [
        (pb.ReplicaRequirements, wire((1, OLD_CLAIM), (2, CPU))),
        (pb.ReplicaRequirements, wire((1, NEW_CLAIM), (5, CPU))),
        (pb.ComponentRequirements, wire((1, OLD_CLAIM), (2, CPU))),
        (pb.ComponentRequirements, wire((1, NEW_CLAIM), (4, CPU))),
        (pb.ComponentRequirements, wire((1, CLAIM), (2, CPU.replace(b"500", b"900")), (4, CPU))),
    ],
)
def test_either_generation_is_read_and_the_newer_wins(kind, encoded):
    assert protocol.requirements_of(kind.FromString(encoded)) == DEMAND


def test_a_pod_without_affinity_is_not_given_one_that_matches_nothing():
    request = protocol.replicas_request("a", "team", PodSet("main", 1, {}))

    assert protocol.requirements_of(request.requirements) == protocol.PodRequirements(
        {}, {}, None, ()
    )


def test_the_generated_code_is_current(tmp_path):
    outputs = f"--python_out={tmp_path}", f"--pyi_out={tmp_path}"
    source = Path("dispatcher/estimator/estimator.proto")

    subprocess.run(
        [sys.executable, "-m", "grpc_tools.protoc", "-I.", *outputs, source], cwd=ROOT, check=True
    )

    for name in "estimator_pb2.py", "estimator_pb2.pyi":
        generated = source.with_name(name)
        assert (ROOT / generated).read_text() == (tmp_path / generated).read_text()
