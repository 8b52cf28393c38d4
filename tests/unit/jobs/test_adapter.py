"""An adapter's capabilities."""

import pytest

from dispatcher import ManagedByAdapter


class Plain(ManagedByAdapter):
    def status_without_copy(self, job):
        return {}


@pytest.mark.parametrize(
    ("method", "capability"),
    [
        ("resize", "resizes"),
        ("outcome", "tells_outcome"),
        ("edits_to_forward", "forwards_other_edits"),
    ],
)
def test_a_method_implies_its_capability_unless_the_class_declares_otherwise(method, capability):
    body = {method: lambda *_: None}
    defining = type("Defining", (Plain,), body)
    denying = type("Denying", (Plain,), body | {capability: False})
    mixin, sibling = type("Mixin", (), body), type("Sibling", (Plain,), {})

    def has_it(*bases, **members):
        return getattr(type("Adapter", bases, members)(), capability)

    assert has_it(defining)
    assert has_it(mixin, Plain)
    assert has_it(sibling, defining)
    assert has_it(denying, **body)
    assert not has_it(Plain)
    assert not has_it(denying)
