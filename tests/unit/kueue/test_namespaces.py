import pytest

from dispatcher.kube.meta import labels_of, merged
from dispatcher.kube.resources import ObjectKey
from dispatcher.kueue import names
from dispatcher.kueue.namespaces import QueueSource, pod_security_patch
from dispatcher.kueue.queues import LocalQueue
from dispatcher.kueue.sender import Sender

US, ANOTHER = Sender("origin", "us"), Sender("origin", "another")
ENFORCE, WARN = "pod-security.kubernetes.io/enforce", "pod-security.kubernetes.io/warn"


def source(queue="q", sender=US, cluster_queue="main"):
    return QueueSource(ObjectKey("team", queue), cluster_queue, {ENFORCE: "baseline"}, sender)


def own(**metadata):
    return {"metadata": {"name": "team", **metadata}}


def refusal(of, namespace=None, **spec):
    namespaces = {ObjectKey("", "team"): namespace} if namespace else {}
    queue = {"spec": {"namespaceSelector": {}, **spec}}
    return of.why_not_sent_to(namespaces, {ObjectKey("", "main"): queue}) or ""


@pytest.mark.parametrize(
    ("selector", "namespace", "is_admitted"),
    [
        ({}, None, True),
        (None, None, False),
        ({"matchLabels": {"kubernetes.io/metadata.name": "team", ENFORCE: "baseline"}}, None, True),
        ({"matchLabels": {names.SENT_BY: "origin"}}, None, True),
        ({"matchLabels": {names.SENT_BY: "origin"}}, own(), False),
        ({"matchLabels": {"a": "b"}}, None, False),
        ({"matchLabels": {"a": "b"}}, own(labels={"a": "b"}), True),
        ({"matchExpressions": [{"key": "a", "operator": "Like"}]}, None, False),
    ],
)
def test_the_selector_is_matched_with_the_namespace_as_it_will_be(selector, namespace, is_admitted):
    why = refusal(source(), namespace, namespaceSelector=selector)

    assert why == "" if is_admitted else "namespaceSelector of ClusterQueue main" in why


def test_a_default_queue_goes_only_into_a_namespace_of_ours():
    default = source("default")

    assert refusal(default) == refusal(default, default.namespace_for("east")) == ""
    for namespace in own(), source(sender=ANOTHER).namespace_for("east"):
        assert "would take all the jobs" in refusal(default, namespace)
        assert refusal(source(), namespace) == ""


def test_other_refusals_say_why():
    assert refusal(source(), own(deletionTimestamp="now")) == "namespace team is being deleted"
    assert "no ClusterQueue gpu" in refusal(source(cluster_queue="gpu"))
    assert "join --all" in source().why_not_sent_to(None, {})
    assert "join --all" in source().why_not_sent_to({}, None)


def test_only_a_queue_of_ours_is_replaced():
    def sent(**details):
        return LocalQueue.from_json(source(**details).local_queue_for("east"))

    assert source().replaces(sent(cluster_queue="old"))
    assert not source().replaces(sent())
    assert not source().replaces(sent(cluster_queue="old", sender=ANOTHER))
    assert not source().replaces(LocalQueue("old", active=True))


def test_a_change_of_labels_is_passed_on_once_and_a_workers_own_edit_stays():
    edited = merged(source().namespace_for("east"), own(labels={ENFORCE: "restricted"}))
    assert pod_security_patch(edited, own(labels={ENFORCE: "baseline", "a": "b"})) is None

    original = own(labels={WARN: "restricted", "a": "b"})
    patched = merged(edited, pod_security_patch(edited, original))

    assert labels_of(patched) == {WARN: "restricted", names.SENT_BY: "origin"}
    assert pod_security_patch(patched, original) is None
