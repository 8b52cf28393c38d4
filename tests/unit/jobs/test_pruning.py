from dispatcher.jobs.pruning import dropped_fields


def test_fields_that_the_worker_dropped_are_named_at_any_depth():
    sent = {"spec": {"new": {"a": 1}, "groups": [{"name": "a"}, {"name": "b", "priority": 2}]}}
    stored = {"spec": {"groups": [{"name": "a"}, {"name": "b"}]}}

    assert dropped_fields(sent, stored) == ["spec.new", "spec.groups[1].priority"]


def test_what_defaults_and_webhooks_do_is_not_taken_for_that():
    sent = {"spec": {"off": False, "none": {}, "cpu": 0.5, "containers": [{"args": ["a"]}]}}
    stored = {"spec": {"added": 1, "cpu": "500m", "containers": [{}, {"args": ["a"]}]}}

    assert dropped_fields(sent, stored) == []
