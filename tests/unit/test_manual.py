"""What the manual points to exists, and its names can be searched for."""

import re
from pathlib import Path

import pytest

import dispatcher
from dispatcher.kueue.keys import ANNOTATIONS, AnnotatedKind

ROOT = Path(__file__).parents[2]
DOCS = sorted((ROOT / "docs").glob("*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *DOCS, ROOT / "adapters" / "example" / "README.md"]


def name_of(page):
    return str(page.relative_to(ROOT))


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_its_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`(?!\])", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_it_spells_prefixes_out(page):
    assert re.findall(r"(?<![\w/])[DK]/\S*", page.read_text()) == []


def test_every_public_name_is_in_the_manual():
    manual = "".join(page.read_text() for page in DOCS)
    code = re.findall(r"```.*?```|`[^`]+`", manual, re.DOTALL)

    assert set(dispatcher.__all__) - set(re.findall(r"\w+", " ".join(code))) == set()


def test_a_jobs_owner_is_told_of_exactly_the_annotations_that_a_job_takes():
    page = (ROOT / "docs" / "jobs.md").read_text()

    assert set(re.findall(r"`(multicluster-dispatcher\.dev/[\w-]+)", page)) == {
        key for key, annotation in ANNOTATIONS.items() if AnnotatedKind.JOB in annotation.places
    }


def test_each_test_behind_a_guarantee_exists():
    folder = ROOT / "tests" / "integration"
    cited = set(re.findall(r"test_\w+", (folder / "__init__.py").read_text()))
    sources = "".join(file.read_text() for file in folder.glob("test_*.py"))

    assert cited
    assert cited - set(re.findall(r"def (test_\w+)", sources)) == set()
