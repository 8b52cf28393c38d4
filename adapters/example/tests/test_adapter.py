from pathlib import Path

import yaml

from dispatcher import check_adapter
from renderjob.adapter import RenderJob


def test_the_adapter_conforms():
    check_adapter(
        RenderJob(),
        yaml.safe_load((Path(__file__).parents[1] / "sample.yaml").read_text()),
        running={"phase": "Running"},
        succeeded={"phase": "Succeeded"},
        failed={"phase": "Failed"},
    )
