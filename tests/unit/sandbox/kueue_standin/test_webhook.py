from dispatcher.sandbox.kueue_standin.webhook import json_patch


def test_a_mutation_patches_only_what_it_changed():
    old = {"labels": {"gone": "1"}, "gates": [], "parts": [{"odd": "kept", "suspend": False}]}
    new = {"labels": {"a/b~": "2"}, "gates": ["gate"], "parts": [{"odd": "kept", "suspend": True}]}

    assert [*json_patch(old, new)] == [
        {"op": "remove", "path": "/labels/gone"},
        {"op": "add", "path": "/labels/a~1b~0", "value": "2"},
        {"op": "replace", "path": "/gates", "value": ["gate"]},
        {"op": "replace", "path": "/parts/0/suspend", "value": True},
    ]
