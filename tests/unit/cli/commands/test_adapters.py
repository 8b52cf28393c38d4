"""`dispatcher adapters check` and `dispatcher adapters new`, with the CRD in a file."""

import json
import sys
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from dispatcher.cli.main import app
from dispatcher.kueue import names
from dispatcher.settings.configuration import API_VERSION, KIND
from dispatcher.settings.shipped_adapters import shipped_names
from tests.support import bakes
from tests.support.bakes import ANYTHING, NUMBER, STRINGS, TEXT, fields, many
from tests.support.kinds import SHARED

EXAMPLE = Path(__file__).parents[4] / "adapters" / "example"
CHARGES = [("hot", 3, {"cpu": "1.5"}), ("warm", 4, {"cpu": "4"})]
TEMPLATE = bakes.oven("", "1")["template"]
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason=f"needs upstream's files in {SHARED}")


@pytest.fixture(autouse=True)
def _without_a_cluster(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.setattr("dispatcher.cli.flags.configure_logging", lambda *_: None)
    monkeypatch.setattr("sys.path", [*sys.path])


def saved(name, *documents):
    """A path stands for itself."""
    if isinstance(documents[0], Path):
        return str(documents[0])
    Path(name).write_text(yaml.safe_dump_all(documents))
    return name


def run(*arguments):
    return CliRunner().invoke(app, ["adapters", *arguments], catch_exceptions=False)


def check(*more, job=None, crd=None, **entry):
    config = {
        "apiVersion": API_VERSION,
        "kind": KIND,
        "adapters": {"custom": [bakes.entry(**entry)]},
    }
    files = saved("job.yaml", job or bakes.job()), "--crd", saved("crd.yaml", crd or bakes.crd())
    return run("check", *files, "--config", saved("config.yaml", config), *more)


def trouble(result, *statuses):
    findings = json.loads(result.stdout)["findings"]
    wanted = statuses or ("Fault", "Warning")
    return [
        f"{f['status']} {f['check']}: {f['message']}" for f in findings if f["status"] in wanted
    ]


def charges(result):
    return [(c["podSet"], c["count"], c["total"]) for c in json.loads(result.stdout)["charges"]]


def test_a_sound_adapter_passes_and_the_sample_is_charged_with_the_crds_defaults():
    as_json, table = check("-o", "json"), check()

    assert (as_json.exit_code, table.exit_code) == (0, 0)
    assert trouble(as_json) == []
    assert charges(as_json) == CHARGES
    assert "rye  warm     4     cpu=4" in table.stdout
    assert table.stdout.startswith("Adapter: Bake.v1.oven.example (from config.yaml:")


def test_what_needs_the_operators_statuses_is_not_checked_without_them():
    running = saved("running.yaml", bakes.job() | {"status": {"phase": "Running"}})
    done, failed = saved("done.yaml", {"phase": "Done"}), saved("failed.yaml", {"phase": "Failed"})
    given = "-o", "json", "--running", running, "--failed", failed, "--succeeded"

    unchecked = [each.split()[1] for each in trouble(check("-o", "json"), "NotChecked")]
    assert unchecked == ["status:", "eviction:", "readiness:", "outcome:"]
    assert trouble(check(*given, done), "NotChecked", "Fault") == []
    assert trouble(check(*given, failed)) == [
        "Fault outcome: succeededWhen must be true for the status `succeeded`"
    ]
    assert check(*given, failed, "--skip", "outcome").exit_code == 0


def without_template_labels():
    pod = fields(containers=many(ANYTHING), nodeSelector=STRINGS, tolerations=many(ANYTHING))
    template = fields(metadata={"type": "object"}, spec=pod)
    return bakes.crd(spec__ovens=many(fields(name=TEXT, loaves=NUMBER, template=template)))


ONE_OVEN = bakes.job(ovens=[bakes.oven("hot", "1", loaves=1)])


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"heldBy": "ManagedBy"}, ["Fault hold: the CRD has no spec.managedBy"]),
        ({"crd": bakes.crd(version={"name": "v2"})}, ["Fault kind: the CRD does not serve"]),
        ({"job": bakes.job(heat=9)}, ["Warning sample: the server would drop spec.heat from"]),
        ({"job": bakes.job(recipe="corn")}, ["Fault sample: the server would refuse the sample"]),
        ({"job": bakes.job(ttlSecondsAfterFinished=0)}, ["Fault ttl: add the path of"]),
        ({"crd": bakes.crd(spec__ttlSecondsAfterFinished={**NUMBER, "default": 0})}, []),
        (
            {"set": {"spec.recipe": "'corn'"}},
            ["Fault copy-schema: the server would refuse the copy"],
        ),
        (
            {"crd": without_template_labels(), "job": ONE_OVEN},
            [
                "Warning copy-schema: the copy is stored without a worker's labels",
                "Warning copy-schema: the server would drop spec.ovens.*.template.metadata.labels",
            ],
        ),
        ({"podSets": "[]"}, ["Warning charge: the sample would not be queued: it does not state"]),
        (
            {"podSets": "[{'count': job.spec.recipe}]"},
            ["Fault size: the sample would not be queued: the adapter's podSets fails"],
        ),
        (
            {"job": bakes.job(ovens=[bakes.oven("hot", 0)])},
            ["Warning charge: rye requests nothing"],
        ),
    ],
)
def test_only_a_fault_fails_it(given, expected):
    result = check("-o", "json", **given)
    found = sorted(trouble(result))

    assert len(found) == len(expected), found
    assert all(map(str.startswith, found, sorted(expected))), found
    assert result.exit_code == any(each.startswith("Fault") for each in expected)


def test_a_python_adapter_is_found_in_the_current_folder():
    Path("my_oven.py").write_text("from tests.unit.jobs.test_conformance_queueing import Bake")
    files = saved("job.yaml", bakes.job()), "--crd", saved("crd.yaml", bakes.crd()), "-o", "json"

    result = run("check", *files, "--adapter", "my_oven:Bake")

    assert charges(result) == CHARGES
    assert trouble(result)[0].startswith("Fault hold: the CRD has no spec.managedBy")


def test_files_are_read_as_people_save_them():
    other = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "flour"}}
    jobs = {"apiVersion": "v1", "kind": "List", "items": [other, bakes.job()]}
    bundle = yaml.safe_dump_all([other, bakes.crd("other.example"), None, bakes.crd()])
    Path("jobs.json").write_text(json.dumps(jobs, indent="\t"), encoding="utf-8-sig")
    Path("bundle.yaml").write_text(bundle, encoding="utf-16", newline="\r\n")

    assert charges(check("-o", "json", job=Path("jobs.json"), crd=Path("bundle.yaml"))) == CHARGES


def test_a_crds_text_cannot_control_the_terminal():
    job = bakes.job(**{"\x1b[2J": 1})

    assert "spec.\\x1b[2J from the sample" in check(job=job).stdout


@pytest.mark.parametrize(
    ("arguments", "given", "code", "message"),
    [
        ([], {"job": bakes.crd()}, 1, "job.yaml holds no job"),
        ([], {"job": bakes.job("other.example")}, 1, "no adapter is enabled for Bake"),
        ([], {"name": "Bake.v2.oven.example"}, 1, "apiVersion: must be oven.example/v2"),
        ([], {"job": bakes.job() | {"metadata": {}}}, 1, "needs a name or a generateName"),
        ([], {"crd": bakes.job()}, 1, "crd.yaml has no CRD for Bake.oven.example"),
        ([], {"crd": bakes.crd(spec__suspend={"type": "bool"})}, 1, "suspend.type: unknown value"),
        ([], {"crd": Path("absent.yaml")}, 1, "cannot read absent.yaml"),
        (["--running", "job.yaml"], {}, 1, "job.yaml must hold one job that has a status"),
        (["--adapter", "absent:Bake"], {}, 1, "cannot load adapter absent:Bake"),
        (["--adapter", "json:loads"], {}, 1, "json:loads is not a JobAdapter"),
        (["--adapter", "dispatcher_adapters:JobSet"], {}, 1, "is not an adapter for Bake"),
        (["--skip", "tll"], {}, 2, "did you mean ttl?"),
    ],
)
def test_bad_input_is_named(arguments, given, code, message):
    result = check(*arguments, **given)

    assert (result.exit_code, result.stdout) == (code, "")
    assert message in result.stderr


def test_the_crd_must_come_from_somewhere_and_flags_are_never_ignored():
    sample = saved("job.yaml", bakes.job())

    assert "or give the CRD's file with --crd" in run("new", sample).stderr
    assert "put the flags after `check`" in run("--config", "a.yaml", "check", sample).stderr


def drafted(job, crd):
    """The entry, its text, and what `check` makes of it."""
    files = saved("job.yaml", job), "--crd", saved("crd.yaml", crd)
    text = run("new", *files).stdout
    Path("draft.yaml").write_text(text)
    [entry] = yaml.safe_load(text)["adapters"]["custom"]
    return entry, text, run("check", *files, "--config", "draft.yaml", "-o", "json")


def test_a_draft_marks_its_guesses_and_passes():
    entry, text, result = drafted(bakes.job(), bakes.crd())

    assert entry | {"podSets": ""} == bakes.entry(
        podSets="", plural="bakes", drop=["spec.ttlSecondsAfterFinished"]
    )
    assert (charges(result), trouble(result)) == (CHARGES, [])
    assert (text.count("# GUESS: "), text.count("# TODO: ")) == (6, 0)


def test_a_draft_of_the_example_is_its_adapter():
    entry, _, result = drafted(EXAMPLE / "sample.yaml", EXAMPLE / "crd.yaml")
    [own] = yaml.safe_load((EXAMPLE / "dispatcher.yaml").read_text())["adapters"]["custom"]

    assert all(entry[key] == own[key] for key in own.keys() - {"podSets"})
    assert (charges(result), trouble(result)) == ([("main", 2, {"cpu": "1"})], [])


ROLE = fields(replicas=NUMBER, template=fields(spec=fields(containers=many(ANYTHING))))


@pytest.mark.parametrize(
    ("schema", "spec", "expected"),
    [
        (ANYTHING, {"workers": 5, "backoffLimit": 9, "template": TEMPLATE}, {"main": 5}),
        (ANYTHING, {"a": 2, "b": 3, "podTemplate": TEMPLATE}, {"main": 1}),
        (
            fields(roles={"type": "object", "additionalProperties": ROLE}),
            {
                "roles": {
                    "Worker": {"replicas": 3, "template": TEMPLATE},
                    "Chief": {"template": TEMPLATE},
                }
            },
            {"chief": 1, "worker": 3},
        ),
        (
            fields(head=ROLE, helper=ROLE, groups=many(ROLE)),
            {"head": {"template": TEMPLATE}, "groups": [{"replicas": 2, "template": TEMPLATE}]},
            {"head": 1, "groups-0": 2},
        ),
        (
            ANYTHING,
            {
                "sites": [
                    {
                        "name": "a",
                        "replicas": 2,
                        "racks": [{"name": "b", "size": 3, "template": TEMPLATE}],
                    }
                ]
            },
            {"a-b": 6},
        ),
    ],
)
def test_a_draft_finds_pod_templates_and_what_counts_them(schema, spec, expected):
    _, _, result = drafted(bakes.job() | {"spec": spec}, bakes.crd(spec=schema))

    assert {name: count for name, count, _ in charges(result)} == expected


def test_a_draft_leaves_to_do_what_neither_the_crd_nor_the_sample_shows():
    placing = fields(nodeSelector=STRINGS, tolerations=many(ANYTHING), labels=STRINGS)
    spec = fields(runPolicy=fields(managedBy={**TEXT, "default": "a.example/b"}), driver=placing)
    status = fields(conditions=many(fields(type=TEXT, status=TEXT)))
    job = bakes.job() | {
        "spec": {},
        "metadata": {"name": "a", "annotations": {names.SIZE: "cpu=2"}},
    }

    entry, text, result = drafted(job, bakes.crd(spec=spec, status=status))

    assert (entry["managedBy"], entry["nativeManager"]) == (
        "spec.runPolicy.managedBy",
        "a.example/b",
    )
    assert entry["podFields"] == [{key: [f"spec.driver.{key}"] for key in placing["properties"]}]
    assert entry["failedWhen"] == {"condition": "Failed"}
    assert text.count("# TODO: ") == 3
    assert (charges(result), trouble(result)) == ([("main", 1, {"cpu": "2"})], [])


THIRD_PARTY = {
    "argo": ("argo-dag-diamond", "argoproj.io_workflows"),
    "spark": ("spark-pi", "sparkoperator.k8s.io_sparkapplications"),
    "tekton": ("tekton-pipelinerun", "tekton.dev_pipelineruns"),
    "volcano": ("volcano-job", "batch.volcano.sh_jobs"),
}


@needs_shared
@pytest.mark.parametrize("name", shipped_names())
def test_a_shipped_adapter_fits_its_real_crd_and_so_does_a_draft(name):
    job, crd = (
        SHARED / "third-party" / f"{path}.yaml"
        for path in (f"samples/{THIRD_PARTY[name][0]}", f"crds/{THIRD_PARTY[name][1]}")
    )

    shipped = run("check", str(job), "--crd", str(crd), "-o", "json")
    _, text, draft = drafted(job, crd)

    assert [each for each in trouble(shipped) if not each.startswith("Warning charge")] == []
    assert f"prefer the shipped adapter, `custom: [{{use: {name}}}]`" in text
    assert trouble(draft, "Fault") == []


@needs_shared
def test_a_draft_for_a_built_in_kind_loads_and_charges_the_same():
    job = SHARED / "sample-jobs" / "sample-tfjob.yaml"
    crd = SHARED / "job-crds" / "kubeflow.org_tfjobs.yaml"

    built_in = run("check", str(job), "--crd", str(crd), "-o", "json")
    _, _, draft = drafted(job, crd)

    assert json.loads(draft.stdout)["adapter"] == "TFJob.v1.kubeflow.org"
    assert charges(draft) == charges(built_in) != []
    assert trouble(draft) == trouble(built_in) == []
