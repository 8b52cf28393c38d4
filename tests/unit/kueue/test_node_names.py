import re

from dispatcher.kueue.node_names import node_name


def test_a_nodes_name_is_valid_and_its_workers_alone():
    assert node_name("multikueue", "worker1") == "multikueue-worker1"
    assert node_name("Team_A.prod", "eu.west") == "team-a-prod-eu.west"

    long = [node_name("multikueue", "w" * 230 + ".-"[n] + "w" * 20 + str(n)) for n in (0, 1)]

    assert len(set(long)) == 2
    assert all(len(name) <= 253 and re.fullmatch(r"multikueue-w+-\w+", name) for name in long)
