from dataclasses import replace

from dispatcher.app.permissions import Permission
from dispatcher.tools.doctor.facts import Unread
from dispatcher_adapters import StatefulSet
from tests.unit.tools.doctor.facts import facts, settings, trouble, worker

ENABLED = {"configuration": settings(estimator={"enabled": True}, descheduler={"enabled": True})}


def test_a_silent_estimator_is_a_warning_and_a_hidden_one_is_not_checked():
    estimators = {"a": "it is down", "b": Unread("you may not")}

    assert trouble(replace(facts(installation=ENABLED), estimators=estimators)) == [
        "Warning a estimator: placement cannot tell whether pods fit on its nodes, as it is down",
        "NotChecked b estimator: you may not",
    ]


def test_a_permission_is_a_fault_only_if_jobs_need_it():
    given = facts(
        installation=ENABLED,
        a=worker(
            denied=[Permission("list", "", "nodes"), Permission("list", "apps", "replicasets")]
        ),
        b=worker(denied=[Permission("list", "batch", "jobs")]),
    )

    lines = trouble(replace(given, estimators={"a": "", "b": ""}))

    assert [line.partition(":")[0] for line in lines] == [
        "Warning a permissions",  # for the estimator
        "Warning a permissions",  # for the descheduler
        "Fault b permissions",
    ]


def test_no_job_needs_pods_listed_even_if_two_features_do():
    installation = ENABLED | {"adapters": [StatefulSet()]}
    given = facts(installation=installation, a=worker(denied=[Permission("list", "", "pods")]))

    [line] = trouble(replace(given, estimators={"a": "", "b": ""}))

    assert line.startswith("Warning a permissions")
