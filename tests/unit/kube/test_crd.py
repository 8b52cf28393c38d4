"""Reading a CRD from a server that answers in ways which a real one cannot be made to."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from dispatcher.kube.discovery import Discovery
from dispatcher.kube.errors import Garbled, NotFound
from tests.support import bakes

KIND = bakes.kind()
KIND_IN_SCHEMA = [{"group": KIND.group, "version": KIND.version, "kind": KIND.kind}]


def server(schema, *, misses=0):
    """Its first `misses` answers are from before the CRD arrived."""
    answers = {
        f"/apis/{KIND.group}": {"versions": [{"version": KIND.version}]},
        KIND.root: {"resources": [{"name": KIND.plural, "kind": KIND.kind}]},
        f"/openapi/v3{KIND.root}": {"paths": {}, "components": {"schemas": {"Bake": schema}}},
    }
    asked = []

    async def request(_, path):
        asked.append(path)
        if len(asked) <= misses:
            raise NotFound(404, path)
        if schema is None and path.startswith("/openapi"):
            raise Garbled("the body is empty")
        return answers[path]

    return Discovery("https://a.example", SimpleNamespace(request=request))


def published(**schema):
    return {"type": "object", "x-kubernetes-group-version-kind": KIND_IN_SCHEMA, **schema}


async def test_a_crd_that_arrives_between_two_requests_is_not_taken_for_another_version():
    found = await server(published(), misses=1).crd_version(replace(KIND, plural=""))

    assert found.resource == KIND


async def test_a_schema_without_fields_prunes_nothing():
    found = await server(published()).crd_version(KIND)

    assert found.schema.at(("spec", "managedBy"))


@pytest.mark.parametrize(
    ("schema", "error"),
    [({}, NotFound), (None, NotFound), ([], Garbled), (published(properties=7), Garbled)],
)
async def test_a_schema_that_is_absent_or_malformed_is_an_error_like_any_other(schema, error):
    with pytest.raises(error):
        await server(schema).crd_version(KIND)
