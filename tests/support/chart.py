"""The Helm chart, rendered by conda-forge's helm. Each set of values is rendered once a session."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import anyio
import orjson
import yaml

from dispatcher.kube.resources import ObjectKey
from dispatcher.sandbox import programs

CHART = Path(__file__).parents[2] / "config" / "chart"
NAME = "multicluster-dispatcher"
IMAGE = "registry.example/dispatcher:1"
NO_KEYS = {"certManager": {"enabled": True}}
"""For `webhook`. Making the chart's own certificate takes longer than all the rest."""


class Refused(Exception):
    """What helm said."""


@cache
def program():
    with ThreadPoolExecutor(1) as thread:  # the caller may be inside an event loop
        installing = thread.submit(anyio.run, programs.install, "helm", ["kubernetes-helm==4.2.0"])
    return installing.result() / "bin" / "helm"


def helm(*arguments, values="", cluster=None):
    """It blocks. `values` is its standard input."""
    variables = {"KUBECONFIG": os.devnull}
    if cluster:
        path = cluster.kubeconfig_path
        variables = {"KUBECONFIG": str(path), "KUBECACHEDIR": str(path.with_name("cache"))}
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("HELM")}
    done = subprocess.run(
        [program(), *arguments],
        input=values,
        env=inherited | variables,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise Refused(done.stderr or done.stdout)
    return done.stdout


def render(release=NAME, namespace="kueue-system", **values):
    """The objects, which are the caller's own."""
    values = orjson.dumps({"image": IMAGE, **values}, option=orjson.OPT_SORT_KEYS).decode()
    return orjson.loads(_render(release, namespace, values))


@cache
def _render(release, namespace, values):
    text = helm("template", release, CHART, f"--namespace={namespace}", "-f-", values=values)
    return orjson.dumps([obj for obj in yaml.safe_load_all(text) if obj])


def all_of(objects, kind):
    return [obj for obj in objects if obj["kind"] == kind]


def the(objects, kind):
    [obj] = all_of(objects, kind)
    return obj


def own_rules(objects):
    """The rules that are bound to the dispatcher's account, by namespace; "" is everywhere."""
    account = {"kind": "ServiceAccount", **ObjectKey.of(the(objects, "ServiceAccount"))._asdict()}
    roles = {(obj["kind"], ObjectKey.of(obj)): obj.get("rules") for obj in objects}
    rules = {}
    for binding in (*all_of(objects, "ClusterRoleBinding"), *all_of(objects, "RoleBinding")):
        if account in binding["subjects"]:
            namespace, role = ObjectKey.of(binding).namespace, binding["roleRef"]
            rules.setdefault(namespace, []).extend(
                roles[role["kind"], ObjectKey(namespace, role["name"])]
            )
    return rules
