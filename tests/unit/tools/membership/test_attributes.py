import subprocess

import pytest

from dispatcher.kube.taints import parse_taints
from dispatcher.kueue import names
from dispatcher.tools.membership.attributes import Attributes, flags_restoring
from dispatcher.tools.membership.changes import MADE_BY_JOIN
from dispatcher.tools.membership.cordon import CORDON
from dispatcher.tools.membership.leave import quoted

CLUSTER = {
    "metadata": {
        "labels": {"region": "eu", **MADE_BY_JOIN},
        "annotations": {
            names.TAINTS: f"gpu=a100:NoSchedule, {CORDON}",
            names.NAMESPACE_SELECTOR: "team in (a, b)",
            names.WORKER_UID: "1",
            names.WORKER_IDENTITY: "cluster:1",
            names.DEAD: "true",
            names.PRICES: "cpu=0.04",
            "acme.example/price": "3",
        },
    }
}


def test_all_that_decides_a_workers_jobs_is_restored_but_not_its_state():
    assert flags_restoring(CLUSTER) == [
        *("--namespace-selector", "team in (a, b)", "--taint", "gpu=a100:NoSchedule"),
        *("--prices", "cpu=0.04"),
        *("--label", "region=eu", "--annotation", "acme.example/price=3"),
    ]


def test_joining_again_keeps_the_cordon_and_whatever_it_is_not_told():
    told = Attributes(taints=parse_taints("gpu=h100:NoSchedule,spot:PreferNoSchedule"))

    assert Attributes().patch_of(CLUSTER) == {"labels": {}, "annotations": {}}
    assert told.patch_of(CLUSTER)["annotations"] == {
        names.TAINTS: f"gpu=h100:NoSchedule,{CORDON},spot:PreferNoSchedule"
    }


def test_prices_are_replaced_or_removed():
    assert Attributes(prices="cpu=1").patch_of(CLUSTER)["annotations"] == {names.PRICES: "cpu=1"}
    assert Attributes(prices="").patch_of(CLUSTER)["annotations"] == {names.PRICES: None}


@pytest.mark.parametrize("word", ["a in (b, c),!d", "it's $HOME", "é 'a'\n\"b\"\\\x1b", ""])
def test_a_shell_reads_a_quoted_word_back(word):
    echoed = subprocess.check_output(["/bin/bash", "-c", f"printf %s {quoted(word)}"])

    assert quoted(word).isprintable()
    assert echoed.decode() == word
