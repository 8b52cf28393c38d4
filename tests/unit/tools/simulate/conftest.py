from itertools import count

import pytest
import yaml

from dispatcher import with_config
from dispatcher.app.options import Options
from dispatcher.tools.simulate.simulation import Simulation
from tests.unit.tools.simulate.files import cluster, fleet


@pytest.fixture
def write(tmp_path):
    """A new file, from text or from documents."""
    numbers = count(1)

    def write(content):
        file = tmp_path / f"{next(numbers)}.yaml"
        documents = content if isinstance(content, list) else [content]
        text = content if isinstance(content, str) else yaml.safe_dump_all(documents)
        file.write_text(text)
        return file

    return write


@pytest.fixture
def notes():
    return []


@pytest.fixture
def simulate(write, notes):
    def simulate(jobs, on=None, *options, config=None, **fields):
        files = [with_config(write(config))] if config else []
        return Simulation(
            job_files=[write(jobs)],
            fleet_file=write(fleet(cluster("only")) if on is None else on),
            options=Options.of([*files, *options]),
            note=notes.append,
            **fields,
        ).run()

    return simulate
