"""What a fleet file says of the objects that jobs need."""

import pytest

from dispatcher.settings.errors import ConfigurationError
from tests.unit.tools.simulate.files import chosen, cluster, fleet, job, pod_spec


def mounting(name, claim):
    made = job(name, cpu="3")
    pod_spec(made)["volumes"] = [{"name": "v", "persistentVolumeClaim": {"claimName": claim}}]
    return made


def having(name, *claims):
    return cluster(name, has={"PersistentVolumeClaim": list(claims)})


def test_a_job_goes_where_its_volume_is_and_then_where_it_may_be(simulate):
    on = fleet(having("other", "team-b/data"), cluster("silent"), having("own", "default/data"))

    results = simulate([mounting(name, "data") for name in "abc"], on)

    assert chosen(results) == ["own", "silent", None]
    reasons = {each.name: each.reason for each in results[0].placement.clusters}
    assert reasons["other"] == "lacks PersistentVolumeClaim default/data"


def test_a_name_without_a_namespace_is_in_each(simulate):
    on = fleet(having("empty"), having("full", "data"))
    assert chosen(simulate([mounting("a", "data"), mounting("b", "logs")], on)) == ["full", None]


def test_a_misspelt_kind_is_an_error(simulate):
    with pytest.raises(ConfigurationError, match="did you mean RuntimeClass"):
        simulate(job(), fleet(cluster("a", has={"RuntimeClasses": []})))
