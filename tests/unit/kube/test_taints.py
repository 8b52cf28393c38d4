import pytest

from dispatcher.kube.taints import BadTaint, Taint, Toleration, parse_taints, parse_tolerations


@pytest.mark.parametrize(
    ("toleration", "tolerated"),
    [
        ("gpu", True),
        ("gpu=a100", True),
        ("spot, gpu:NoSchedule", True),
        ("gpu=t4", False),
        ("gpu:NoExecute", False),
        ("", False),
    ],
)
def test_tolerations_are_spelled_as_taints_are(toleration, tolerated):
    (taint,) = parse_taints("gpu=a100:NoSchedule")
    assert taint.is_tolerated(parse_tolerations(toleration)) == tolerated


def test_a_pods_toleration_without_an_operator_needs_an_equal_value():
    taint = Taint("gpu", "a100", "NoSchedule")
    assert not taint.is_tolerated([Toleration.from_json({"key": "gpu"})])
    assert taint.is_tolerated([Toleration.from_json({"operator": "Exists"})])


@pytest.mark.parametrize("text", ["gpu", "gpu:Never", "a b:NoSchedule", "a:NoSchedule," * 400])
def test_a_malformed_taint_is_refused(text):
    with pytest.raises(BadTaint):
        parse_taints(text)
