from pathlib import Path

import pytest

from dispatcher.settings.configuration import Configuration
from dispatcher.settings.loader import apply_file


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Applies each text as a file of its own: 1.yaml, 2.yaml and so on."""
    monkeypatch.chdir(tmp_path)

    def load(*texts):
        configuration = Configuration()
        for number, text in enumerate(texts, start=1):
            file = Path(f"{number}.yaml")
            file.write_bytes(text if isinstance(text, bytes) else text.encode())
            configuration = apply_file(configuration, file)
        return configuration

    return load
