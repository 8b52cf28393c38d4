import json
import random
from contextlib import suppress

import pytest
import yaml
from pydantic import BaseModel

from dispatcher.settings.configuration import Configuration
from dispatcher.settings.documents import MAX_BYTES, read_documents
from dispatcher.settings.errors import ConfigurationError
from dispatcher.yamltree import MAX_DEPTH, parse
from tests.unit.settings.headers import KUEUE, OURS, SCHEDULER

PLAIN = OURS + "# café\nplacement:\n  stepSize: 7\n  spillAfter: 90s\n"


@pytest.mark.parametrize(
    "saved",
    [
        PLAIN.encode("utf-8-sig"),
        *(f"\ufeff{PLAIN}".encode(name) for name in ("utf-16-le", "utf-16-be")),
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace("7", '"7"').replace("90s", "'1m30s'"),
        f"---\n{PLAIN}...\n---\n# nothing\n",
        f"\ufeff{OURS}---\n\ufeff{PLAIN}",
        OURS
        + "placement: {<<: [&a {stepSize: 7}, {stepSize: 1, spillAfter: 1s}, *a], spillAfter: 90s}",
        json.dumps(yaml.safe_load(PLAIN), indent="\t"),
        json.dumps(yaml.safe_load(PLAIN), separators=(",", ":")),
    ],
    ids=range(11),
)
def test_files_load_alike_however_they_were_saved(load, saved):
    placement = load(saved).placement
    assert (placement.step_size, placement.spill_after) == (7, 90)


@pytest.mark.parametrize("text", ["", "# nothing\n", "---\n"])
def test_an_empty_file_changes_nothing(load, text):
    assert load(text).model_dump() == Configuration().model_dump()


def test_plain_words_mean_what_they_do_to_kubectl():
    [root] = parse(b"on: [yes, ~, 0644, 0x10, 1e3, 1:30, 2024-01-02, '1', !!str 1, 1e999]")
    assert root.value == {"on": [True, None, 420, 16, 1e3, "1:30", "2024-01-02", "1", "1", "1e999"]}


def test_jsons_escapes_are_read():
    value = {"a": "\N{ROCKET} \\ud83d\\ude80"}
    assert parse(json.dumps(value).encode())[0].value == value


def doubling(first, line, times):
    return f"a0: &a0 {first}\n" + "".join(
        f"a{n + 1}: &a{n + 1} {line.replace('*', f'*a{n}')}\n" for n in range(times)
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a:\n\tb: c", ":2: YAML is indented with spaces, and this line has a tab"),
        ("a: 1\nb: 2\na: 3", ":3: key 'a' is already set on line 1"),
        ("a: 1\nb: c: d", ":2: not valid YAML: mapping values are not allowed"),
        ('a: "b\nc: d\n', ":2: not valid YAML: .* quoted scalar from line 1"),
        ("a:\n- name: *\n", r':2: .* write "\*"'),
        ("```yaml\na: b\n```", ":1: this is a Markdown code fence"),
        ('// ours\n{\n  "a": 1\n}', ":1: a comment starts with #"),
        ("a: |\n  // a rule\nb: c: d", ":3: not valid YAML"),
        ("a: {{ value }}", ":1: a key must be text"),
        ("a: &a [*a]", ":1: this alias has no complete anchor"),
        ("a: {<<: 1}", ":1: << takes a mapping"),
        ("a: !include b", ":1: tags are not supported"),
        ("a: b\nc: \x1b", r":2: control character U\+001B"),
        ("a: b\n# café\n".encode("cp1252"), ":2: this is not UTF-8 text"),
        *(
            ("a: b\n".encode(name), ":1: this is not UTF-8 text; save it as UTF-8")
            for name in ("utf-16-le", "utf-16-be", "utf-32")
        ),
        ("#" * (MAX_BYTES + 1), ": a file may be at most 4 MiB"),
        ("[" * MAX_BYTES, ":1: .*nesting"),
        ("a:\N{NO-BREAK SPACE}b\nc: d", ":2: .* no-break space"),
        (doubling("x", "[*]", MAX_DEPTH), ":65: nesting may be at most 64 levels"),
        (doubling("x", "[*, *]", 40), r":\d+: with its aliases expanded"),
        (doubling("{k: v}", "{<<: [*, *]}", 40), r":\d+: with its aliases expanded"),
        (doubling("x" * 100_000, "[*, *]", 10), ":8: with its aliases expanded"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_cannot_be_used_is_refused_with_its_line(load, content, message):
    with pytest.raises(ConfigurationError, match=f"^1.yaml{message}"):
        load(content)


def test_any_model_can_be_read_with_lines(tmp_path):
    class Fleet(BaseModel):
        sizes: list[int]

    file = tmp_path / "fleet.yaml"
    file.write_text("sizes: [1]\n---\nsizes:\n- 1\n- many\n")
    good, bad = read_documents(file)
    assert good.validate(Fleet).sizes == [1]
    with pytest.raises(ConfigurationError, match=r"fleet.yaml:5: sizes\[1\]: must be a whole"):
        bad.validate(Fleet)


def test_a_damaged_file_loads_or_is_refused_and_never_crashes(load):
    whole = "---\n".join([
        OURS + yaml.safe_dump(Configuration().model_dump(mode="json")),
        KUEUE + "featureGates: {A: true}\nmultiKueue:\n  origin: a\n  dispatcherName: b\n",
        SCHEDULER + "profiles:\n- plugins: {}\n  pluginConfig:\n  - name: a\n    args: {}\n",
    ])  # fmt: skip
    values = [
        "[a]",
        "[[]]",
        "{a: b}",
        "{guestPath: 1}",
        "1",
        "-1.5",
        "true",
        "~",
        '"\\0"',
        "&a",
        "'",
    ]
    dice, loaded = random.Random(0), []
    for _ in range(500):
        lines = whole.splitlines()
        at = dice.randrange(len(lines))
        lines[at] = f"{lines[at].partition(':')[0]}: {dice.choice(values)}"
        del lines[at + 1 : at + 1 + dice.randrange(4)]
        with suppress(ConfigurationError):
            loaded.append(load("\n".join(lines)))
    assert 0 < len(loaded) < 500
