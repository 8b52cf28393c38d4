from pathlib import Path

import pytest
from structlog.testing import capture_logs

from dispatcher.settings.configuration import Configuration
from dispatcher.settings.errors import ConfigurationError
from dispatcher.settings.loader import apply_file, check, override
from tests.unit.settings.headers import KUEUE, OURS, SCHEDULER

PROVIDER = "{name: p, execConfig: {apiVersion: client.authentication.k8s.io/v1, command: %s}}"


def test_mappings_merge_and_lists_replace(load, tmp_path):
    configuration = load(
        OURS + "placement: {stepSize: 7, spillAfter: 1s}\nadapters: {enabled: [a, b]}\n"
        "namespaceSelector: {matchLabels: {a: b}}\n---\n" + OURS + "placement: {spillAfter: 5s}",
        OURS + "adapters: {enabled: [c]}\nnamespaceSelector: {matchLabels: {c: d}}\nplacement:",
    )
    assert (configuration.placement.step_size, configuration.placement.spill_after) == (7, 5)
    assert configuration.adapters.enabled == ("c",)
    assert configuration.namespace_selector.match_labels == {"a": "b", "c": "d"}
    assert configuration.sources.files == (tmp_path / "1.yaml", tmp_path / "2.yaml")


def test_null_and_zero_turn_things_back(load):
    configuration = load(
        OURS + "adapters: {enabled: [a]}\ngcInterval: 5m",
        OURS + "adapters: {enabled: null}\ngcInterval: 0\nmetrics: {bindAddress: 0}",
    )
    assert configuration.adapters.enabled is None
    assert (configuration.gc_interval, configuration.metrics.bind_address) == (0, None)


def test_relative_paths_start_at_the_file(load, tmp_path):
    configuration = load(f"""{OURS}
kubeconfigDir: workers
webhook: {{certDir: /tls}}
clusterProfile: {{accessProviders: [{PROVIDER % "bin/login"}]}}
placement:
  profiles:
  - pluginConfig:
    - {{name: a, args: {{guestPath: a.wasm, guestConfig: b.txt}}}}
    - {{name: b, args: {{guestURL: "file://../b.wasm"}}}}
    - {{name: c, args: {{guestURL: "file:///c.wasm"}}}}
    - {{name: d, args: {{guestURL: "https://plugins.test/d.wasm"}}}}
""")
    assert configuration.kubeconfig_dir == tmp_path / "workers"
    assert configuration.webhook.cert_dir == Path("/tls")
    [provider] = configuration.cluster_profile.access_providers
    assert provider.exec_config.command == f"{tmp_path}/bin/login"
    assert [each.args for each in configuration.placement.resolved_profiles()[0].plugin_config] == [
        {"guestPath": f"{tmp_path}/a.wasm", "guestConfig": "b.txt"},
        {"guestURL": f"file://{tmp_path}/../b.wasm"},
        {"guestURL": "file:///c.wasm"},
        {"guestURL": "https://plugins.test/d.wasm"},
    ]


def test_a_schedulers_file_gives_its_profiles(load):
    with capture_logs() as logs:
        configuration = load(f"""{SCHEDULER}
leaderElection: {{leaderElect: false}}
profiles:
- percentageOfNodesToScore: 50
  plugins:
    multipoint: {{enabled: [{{name: a, weight: 2}}], disabled: [{{name: "*"}}]}}
""")
    plugins = configuration.placement.profiles[0].plugins.multi_point
    assert (plugins.enabled[0].weight, plugins.disabled[0].name) == (2, "*")
    assert configuration.leader_election.leader_elect
    [entry] = logs
    assert entry["ignored"] == ["profiles[0].percentageOfNodesToScore", "leaderElection"]


@pytest.mark.parametrize("version", ["v1beta1", "v1beta2"])
@pytest.mark.parametrize("providers", ["accessProviders", "credentialsProviders"])
def test_kueues_file_gives_what_concerns_multikueue(load, version, providers):
    with capture_logs() as logs:
        configuration = load(f"""{KUEUE.replace("v1beta2", version)}
namespace: batch
metrics: {{bindAddress: ":8443"}}
leaderElection: {{resourceName: kueues-own}}
featureGates: {{MultiKueue: false, MultiKueueClusterProfile: true}}
integrations: {{frameworks: [batch/job, pod], labelKeysToCopy: [team]}}
multiKueue:
  origin: east
  gcInterval: 2m
  workerLostTimeout: 1h
  dispatcherName: kueue.x-k8s.io/multikueue-dispatcher-incremental
  incrementalDispatcherConfig: {{stepSize: 2}}
  clusterProfile: {{{providers}: [{PROVIDER % "login"}]}}
""")
    assert (configuration.namespace, configuration.effective_origin) == ("batch", "east")
    assert (configuration.gc_interval, configuration.worker_lost_timeout) == (120, 3600)
    assert (configuration.placement.strategy, configuration.placement.step_size) == (
        "Incremental",
        2,
    )
    assert configuration.adapters.enabled == ("batch/job", "pod")
    assert configuration.cluster_profile.access_providers[0].exec_config.command == "login"
    assert configuration.lease_name == "multicluster-dispatcher"
    assert [entry["ignored"] for entry in logs] == [
        ["metrics", "leaderElection", "featureGates.MultiKueue", "integrations.labelKeysToCopy"]
    ]


def test_durations_that_only_kueue_accepts_are_raised_to_our_least(load):
    with capture_logs() as logs:
        raised = load(KUEUE + "multiKueue: {gcInterval: 1ns, workerLostTimeout: 0s}")

    assert (raised.gc_interval, raised.worker_lost_timeout) == (1, 1)
    assert [log["key"] for log in logs] == ["multiKueue.gcInterval", "multiKueue.workerLostTimeout"]
    assert load(KUEUE + "multiKueue: {gcInterval: 0s}").gc_interval == 0


@pytest.mark.parametrize("rest", ["", "multiKueue: {dispatcherName: acme.example/dispatcher}"])
def test_no_dispatcher_or_an_external_one_leaves_best_fit_on(load, rest):
    assert load(KUEUE + rest).placement.strategy == "BestFit"


def test_kueues_gates_turn_preemption_and_quota_automation_on_and_off(load):
    gates = "featureGates: {MultiKueueOrchestratedPreemption: true, %s: false}"
    loaded = load(
        OURS + "quotaAutomation: true\n---\n" + KUEUE + gates % "MultiKueueManagerQuotaAutomation"
    )

    assert (loaded.orchestrated_preemption, loaded.quota_automation) == (True, False)


@pytest.mark.parametrize(
    ("text", "is_on"),
    [
        (OURS, True),
        (KUEUE, True),
        (KUEUE + "featureGates: {MultiKueueOrchestratedPreemption: false}", False),
        (OURS + "orchestratedPreemption: false\n---\n" + KUEUE, False),
    ],
)
def test_preemption_is_orchestrated_unless_a_file_says_otherwise(load, text, is_on):
    assert load(text).orchestrated_preemption is is_on


def test_keys_and_gates_that_are_new_in_kueue_0_20_are_accepted(load):
    gates = "{MultiKueue: false, MultiKueueReuseClientConnectionConfigForWorkers: false}"
    waiting = "{unscheduledTimeout: 5m, maxTimeoutOnWorkload: 1h}"

    loaded = load(f"{KUEUE}namespace: ours\nfeatureGates: {gates}\nwaitForPodsReady: {waiting}")

    assert loaded.namespace == "ours"


def test_the_estimators_files_are_beside_the_file_that_names_them(load, tmp_path):
    estimator = load(OURS + "estimator: {caFile: tls/ca.crt, certFile: ''}").estimator

    assert (estimator.ca_file, estimator.cert_file) == (tmp_path / "tls/ca.crt", None)


def test_a_gate_that_is_off_leaves_its_section_out(load):
    configuration = load(f"""{KUEUE}
featureGates:
  MultiKueueAdaptersForCustomJobs: false
  MultiKueueIncrementalDispatcherConfig: false
multiKueue: {{externalFrameworks: [{{name: A.v1.b}}], incrementalDispatcherConfig: {{stepSize: 9}}}}
""")
    assert configuration.model_dump() == Configuration().model_dump()


def test_only_kueues_list_may_name_kinds_without_an_adapter(load):
    theirs, ours = KUEUE + "integrations: {frameworks: [a]}", OURS + "adapters: {enabled: [a]}"
    assert load(ours, theirs, OURS + "mode: Nominate").tolerates_missing_adapters
    assert not load(theirs, ours).tolerates_missing_adapters
    assert not override(load(theirs), {"adapters": {"enabled": ["a"]}}).tolerates_missing_adapters
    assert load(theirs, ours).sources.describe("adapters.enabled") == "2.yaml:3: adapters.enabled"


def test_an_instance_beside_kueue_does_not_take_its_origin(load):
    own = OURS + "controllerName: acme.example/dispatcher"
    beside = load(own, KUEUE + "multiKueue: {origin: east}")
    assert beside.effective_origin == load(own).effective_origin


@pytest.mark.parametrize(
    ("ours", "if_kueues_is_first", "if_kueues_is_last"),
    [
        ("origin: acme", "acme", "east"),
        ("origin: acme\ncontrollerName: acme.example/d", "acme", "acme"),
        ("mode: Nominate\ncontrollerName: acme.example/d", "east", "east"),
    ],
)
def test_kueues_origin_counts_only_where_we_handle_its_objects(
    load, ours, if_kueues_is_first, if_kueues_is_last
):
    kueues = KUEUE + "multiKueue: {origin: east}"
    assert load(kueues, OURS + ours).effective_origin == if_kueues_is_first
    assert load(OURS + ours, kueues).effective_origin == if_kueues_is_last


def test_a_rule_across_files_names_both(load):
    configuration = load(
        OURS + "leaderElection: {leaseDuration: 20s}", OURS + "leaderElection: {renewDeadline: 1m}"
    )
    with pytest.raises(ConfigurationError, match=r"^2.yaml:3: .*\(1m\) .* 1.yaml:3: .*\(20s\)$"):
        check(configuration)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (OURS + "gc_interval: 1m", "3: gc_interval: unknown key; did you mean gcInterval?"),
        (OURS + "webhook:\n  zzz:", "4: webhook.zzz: unknown key; use one of bindAddress, certDir"),
        (OURS + '"a\\nb{advice}": 1', "3: a\\nb{advice}: unknown key"),
        (OURS + "mode: nominate", "3: mode: unknown value; did you mean Nominate?"),
        (OURS + "gcInterval: 15", "3: gcInterval: must be a duration"),
        (OURS + "origin: no", "3: origin: must be text; put it in quotes"),
        (OURS + "origin: a/b", "3: origin: must be a label's value"),
        (OURS + "controllerName: dispatcher", "3: controllerName: must be a domain and a path"),
        (OURS + f"controllerName: a.io/{'b' * 59}", "3: controllerName: must be a domain and a"),
        (OURS + "namespace: A", "3: namespace: must be a name"),
        (OURS + "placement: []", "3: placement: must be a mapping"),
        (OURS + "placement: {stepSize: 0}", "3: placement.stepSize: must be at least 1"),
        (OURS + "placement: {stepSize: true}", "3: placement.stepSize: must be a whole number"),
        (OURS + "adapters: {enabled: batch/job}", "3: adapters.enabled: must be a list"),
        (
            OURS + "namespaceSelector:\n  matchLabels:\n    a b: c",
            "5: namespaceSelector.matchLabels.a b: must be a label's key",
        ),
        (
            OURS + "namespaceSelector:\n  matchExpressions:\n  - {key: a, operator: In}",
            "5: namespaceSelector.matchExpressions[0]: In needs values",
        ),
        (OURS + "---\n" + OURS + "estimator: {port: 65536}", "6: estimator.port: must be"),
        (SCHEDULER + "profiles: [{}, {}]", "3: profiles: 'default-scheduler' is listed more than"),
        (
            SCHEDULER + "profiles:\n- pluginConfig: [{name: a}, {name: a}]",
            "4: profiles[0].pluginConfig: 'a' is listed more than once",
        ),
        (
            SCHEDULER + "profiles:\n- plugins:\n    multipoint:\n      enabled:\n      - weight: 1",
            "7: profiles[0].plugins.multiPoint.enabled[0].name: is required",
        ),
        (
            SCHEDULER + "profiles:\n- plugins: {multipoint: {}, multiPoint: {}}",
            "4: profiles[0].plugins: has both",
        ),
        (KUEUE + "multiKueue:\n  gcInterval: -1s", "4: multiKueue.gcInterval: must be a duration"),
        (KUEUE + "multiKueue: true", "3: multiKueue: must be a mapping"),
        (
            KUEUE + "multiKueue:\n  externalFrameworks: [{name: A.b}]",
            "4: multiKueue.externalFrameworks[0].name: must be Kind.version.group",
        ),
        (
            KUEUE
            + "multiKueue:\n  clusterProfile: {accessProviders: [a], credentialsProviders: [b]}",
            "4: multiKueue.clusterProfile.credentialsProviders: cannot be set along with",
        ),
        ("mode: Mirror", "1: kind: is required"),
        ("apiVersion: v1\nkind: Config", "2: kind: this is a kubeconfig; pass it with --kubecon"),
        ("apiVersion: v1\nkind: ConfigMap", "2: kind: this is a ConfigMap; pass the file inside"),
        ("- a", "1: expected a mapping"),
        (
            OURS.replace("Dispatcher", "Dispacher"),
            "2: kind: unknown value; did you mean Dispatcher",
        ),
        (OURS.replace("v1alpha1", "v1"), "1: apiVersion: must be multicluster-dispatcher.dev/v1al"),
    ],
    ids=lambda value: value.splitlines()[-1][:40],
)
def test_a_mistake_is_named_with_its_line(load, text, message):
    with pytest.raises(ConfigurationError) as caught:
        load(text)
    assert str(caught.value).startswith(f"1.yaml:{message}")


def test_a_file_that_cannot_be_read_is_named(tmp_path):
    with pytest.raises(ConfigurationError, match=r"^cannot read .*absent: No such file"):
        apply_file(Configuration(), tmp_path / "absent")
