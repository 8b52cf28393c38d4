import pytest

from dispatcher.kube.selectors import MAX_LENGTH, BadSelector, Selector

LABELS = {"acme.example/tier": "spot", "zone": "a", "gpus": "8", "empty": ""}


@pytest.mark.parametrize(
    "text",
    [
        " ",
        "acme.example/tier=spot",
        "zone == a , gpus",
        "zone!=b,absent!=x",
        "zone in ( a, b ),gpus notin(1,2),!absent",
        "gpus>7,gpus<9",
        "empty=",
    ],
)
def test_these_match(text):
    assert Selector.parse(text).matches(LABELS)


@pytest.mark.parametrize(
    "text", ["zone=b", "zone=a,absent", "!empty", "zone notin (a)", "gpus>8", "zone>1", "absent="]
)
def test_these_do_not_match(text):
    assert not Selector.parse(text).matches(LABELS)


@pytest.mark.parametrize(
    "text",
    [
        "a=b,",
        "=b",
        "a=b=c",
        "a in b",
        "a in (b",
        "a in (b c)",
        "a>x",
        "!a=b",
        "a" * (MAX_LENGTH + 1),
    ],
)
def test_malformed_text_is_refused(text):
    with pytest.raises(BadSelector):
        Selector.parse(text)


def test_the_object_form_means_the_same():
    expressions = [
        {"key": "b", "operator": "NotIn", "values": ["1", "2"]},
        {"key": "c", "operator": "DoesNotExist"},
    ]
    selector = Selector.from_json({"matchLabels": {"a": "x"}, "matchExpressions": expressions})
    assert selector == Selector.parse("a=x,b notin (1,2),!c")
    with pytest.raises(BadSelector, match="'in' is not"):
        Selector.from_json({"matchExpressions": [{"key": "a", "operator": "in"}]})
