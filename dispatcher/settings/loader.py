"""Builds a configuration, one file or option at a time.

Each step checks its own keys. Rules that span keys wait for `check`, since a later step may
still set the other key.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import structlog
from pydantic import ValidationError

from dispatcher.settings.configuration import Configuration, FilePosition
from dispatcher.settings.documents import read_documents
from dispatcher.settings.errors import ConfigurationError, KeyPath, first_problem, spell
from dispatcher.settings.section import Section
from dispatcher.settings.translation import Translation, translate
from dispatcher.settings.values import format_duration

log = structlog.get_logger()


def apply_file(configuration: Configuration, path: Path | str) -> Configuration:
    """Only what the file sets changes: mappings merge, and lists replace."""
    file = Path(path)
    ignored: list[str] = []
    for document in read_documents(file):
        translation = translate(document)
        configuration = _apply(configuration, translation)
        ignored += translation.ignored
        for key, least in translation.raised.items():
            log.warning("A duration is raised to its minimum", file=str(file), key=key, value=least)
    if ignored:
        log.info("Some keys do not apply to the dispatcher", file=str(file), ignored=ignored)
    files = (*configuration.sources.files, file.absolute())
    return configuration.with_sources(replace(configuration.sources, files=files))


def override(configuration: Configuration, patch: Mapping[str, Any]) -> Configuration:
    """Applies keys as a file would. A duration may also be a `timedelta` or a number of seconds."""
    try:
        layer = Configuration.model_validate(dict(patch))
    except ValidationError as error:
        path, cause = first_problem(error)
        raise ConfigurationError(f"{spell(path)}: {cause}") from None
    places = dict(configuration.sources.places)
    for path in _paths_set(layer):
        places.pop(spell(path), None)
    return _overlay(configuration, layer, places)


def check(configuration: Configuration) -> None:
    """Checks the rules that span keys. Call it after the last file or option."""
    _check_election(configuration)
    _check_client_certificate(configuration)
    _check_remote_pods(configuration)
    if configuration.descheduler.enabled and configuration.mode != "Mirror":
        raise ConfigurationError(
            f"{configuration.sources.describe('descheduler.enabled')} needs mode Mirror: in "
            "Nominate mode, MultiKueue owns the check and the copies"
        )


def _check_election(configuration: Configuration) -> None:
    election = configuration.leader_election
    if not election.leader_elect:
        return
    ascending = {
        "leaderElection.retryPeriod": election.retry_period,
        "leaderElection.renewDeadline": election.renew_deadline,
        "leaderElection.leaseDuration": election.lease_duration,
    }
    for pair in pairwise(ascending):
        if ascending[pair[0]] >= ascending[pair[1]]:
            shorter, longer = (
                f"{configuration.sources.describe(key)} ({format_duration(ascending[key])})"
                for key in pair
            )
            raise ConfigurationError(f"{shorter} must be shorter than {longer}")


def _check_client_certificate(configuration: Configuration) -> None:
    estimator, describe = configuration.estimator, configuration.sources.describe
    if estimator.cert_file and not estimator.key_file:
        raise ConfigurationError(f"{describe('estimator.certFile')} needs estimator.keyFile")
    if estimator.key_file and not estimator.cert_file:
        raise ConfigurationError(f"{describe('estimator.keyFile')} needs estimator.certFile")
    if estimator.cert_file and not estimator.uses_tls:
        raise ConfigurationError(
            f"{describe('estimator.certFile')} needs estimator.caFile or "
            "estimator.insecureSkipVerify, without which the connection is not encrypted"
        )


def _check_remote_pods(configuration: Configuration) -> None:
    settings, describe = configuration.remote_pods, configuration.sources.describe
    if settings.enabled and configuration.mode != "Mirror":
        raise ConfigurationError(
            f"{describe('remotePods.enabled')} needs mode Mirror: in Nominate mode, MultiKueue "
            "owns the copies"
        )
    if settings.enabled and not settings.bind_address:
        raise ConfigurationError(
            f"{describe('remotePods.bindAddress')} cannot be 0 while remotePods is enabled"
        )


def _apply(configuration: Configuration, translation: Translation) -> Configuration:
    document = translation.document
    try:
        layer = Configuration.model_validate(translation.patch, context=document.folder)
    except ValidationError as error:
        path, cause = first_problem(error)
        raise document.error(translation.source_of(path), cause) from None
    if translation.is_kueues and layer.origin:
        sources = replace(configuration.sources, kueues_origin=layer.origin)
        configuration, layer = configuration.with_sources(sources), layer.without("origin")
    places = dict(configuration.sources.places)
    entries = (("adapters", "custom", index) for index in range(len(layer.adapters.custom)))
    for path in (*_paths_set(layer), *entries):
        line = document.line_of(translation.source_of(path))
        places[spell(path)] = FilePosition(document.file, line, translation.is_kueues)
    return _overlay(configuration, layer, places)


def _overlay(
    below: Configuration, layer: Configuration, places: dict[str, FilePosition]
) -> Configuration:
    sources = replace(below.sources, places=places)
    if "origin" in layer.model_fields_set:
        sources = replace(sources, kueues_origin=None)
    return below.overlaid(layer).with_sources(sources)


def _paths_set(section: Section) -> Iterator[KeyPath]:
    for name in section.model_fields_set:
        key, value = type(section).model_fields[name].alias or name, getattr(section, name)
        if isinstance(value, Section):
            yield from ((key, *path) for path in _paths_set(value))
        else:
            yield (key,)
