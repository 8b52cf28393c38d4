from dispatcher.kube.owners import descendants


def test_owners_are_followed_to_any_depth_and_a_cycle_ends():
    def obj(uid, *owners):
        return {"metadata": {"uid": uid, "ownerReferences": [{"uid": each} for each in owners]}}

    objects = [obj("pod", "set"), obj("set", "leader"), obj("leader", "root", "pod"), obj("x", "y")]

    assert descendants({"root"}, objects) == {"root", "leader", "set", "pod"}
