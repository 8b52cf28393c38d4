"""What a job needs and does not bring."""

import pytest

from dispatcher import JobAdapter
from dispatcher.jobs.dependencies import DependencyRules
from dispatcher.jobs.needs import NeedRules
from dispatcher.kube.needs import MAX_NEEDS
from dispatcher.kueue import names
from dispatcher.settings.configuration import Configuration
from dispatcher_adapters import JobSet, Pod

ALL = ["PersistentVolumeClaim team/data", "ConfigMap team/settings", "Secret team/key"]
CLAIM, CONFIG_MAP, SECRET = ALL
SENT = {names.PROPAGATE: "true"}


def pod(annotations=None, claim="data", config_maps=("settings",)):
    sources = [{"configMapRef": {"name": name}} for name in config_maps]
    spec = {
        "containers": [{"envFrom": [{"secretRef": {"name": "key"}}, *sources]}],
        "volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": claim}}],
    }
    metadata = {"namespace": "team", "name": "train", "annotations": annotations or {}}
    return {"metadata": metadata, "spec": spec}


def needs(*members, adapter=None, on_manager=True, **settings):
    configuration = Configuration.model_validate(settings)
    rules = NeedRules(configuration, DependencyRules(configuration), lambda _: not on_manager)
    return list(map(str, rules.needs_of(adapter or Pod(), members)))


def test_what_is_sent_is_no_need_unless_the_manager_lacks_it():
    assert needs(pod()) == ALL
    assert needs(pod(SENT)) == [CLAIM, SECRET]
    assert needs(pod(SENT), dependencies={"secrets": "OptIn"}) == [CLAIM]
    assert needs(pod(SENT), on_manager=False) == ALL
    assert needs(pod(SENT), mode="Nominate") == ALL


def test_secrets_can_be_left_out():
    assert needs(pod(), placement={"checkSecrets": False}) == [CLAIM, CONFIG_MAP]


@pytest.mark.parametrize(("assumed", "left"), [("data, key", [CONFIG_MAP]), ("*", []), ("", ALL)])
def test_its_owner_can_say_that_workers_make_it(assumed, left):
    assert needs(pod({names.ASSUME_PRESENT: assumed})) == left


def test_a_pod_group_needs_what_any_member_does_and_gets_what_any_sends():
    assert needs(pod(), pod(SENT, claim="logs")) == [CLAIM, CLAIM.replace("data", "logs"), SECRET]


def test_a_claim_is_within_the_limit():
    found = needs(pod(config_maps=[f"a{number}" for number in range(2 * MAX_NEEDS)]))
    assert (len(found), found[0]) == (MAX_NEEDS, CLAIM)


def test_a_job_that_its_adapter_cannot_read_needs_nothing():
    assert needs(pod(), adapter=JobSet()) == []


def test_an_unknown_operator_may_make_what_is_named_after_the_job():
    job = pod(claim="train-data")
    assert JobAdapter.needs(Pod(), job) == {("ConfigMap", "settings"), ("Secret", "key")}
    assert ("PersistentVolumeClaim", "train-data") in Pod().needs(job)
