"""Parses YAML into JSON's types, keeping each value's line, and writes it.

The tree is built from the parser's events, so that limits apply before anything is expanded.
Plain words mean what they do to kubectl: `yes` is true, `0644` is octal, and a date is text.
"""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import yaml
from yaml.reader import Reader, ReaderError

MAX_DEPTH = 64
MAX_VALUES = 200_000
MAX_CHARACTERS = 16 << 20

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NOT_UTF_8 = "this is not UTF-8 text; save it as UTF-8"
_TEXT_TAGS = {"!", "tag:yaml.org,2002:str"}
_OTHER_TAGS = {f"tag:yaml.org,2002:{t}" for t in ("int", "float", "bool", "null", "map", "seq")}
_WORDS: dict[str, bool | None] = {
    spelling: value
    for value, words in ((None, "null ~"), (True, "true yes on"), (False, "false no off"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
}
_OCTAL = re.compile(r"[-+]?0[0-7]{1,21}")
_INTEGER = re.compile(r"[-+]?(0|[1-9](_?[0-9]){0,18}|0x[0-9a-fA-F]{1,16}|0o[0-7]{1,21})")
_STARTS_BLOCK = re.compile(r" [|>][-+\d]* *$")  # in which // is only text
_FLOAT = re.compile(r"[-+]?([0-9]{1,19}(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_MARK_AT_LINE_START = re.compile("^\ufeff", re.MULTILINE)  # also inside, where files were joined
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')
_JSON_ESCAPE = re.compile(r"\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}", re.IGNORECASE)


class BadYaml(ValueError):
    """If the cause `quotes` the file, that is a key or a character, and never a value."""

    def __init__(self, line: int, cause: str, *, quotes: bool = False) -> None:
        super().__init__(f"line {line}: {cause}")
        self.line = line
        self.cause = cause
        self.quotes = quotes


@dataclass(frozen=True, slots=True)
class YamlNode:
    """A value. In a mapping, its line is that of its key."""

    line: int
    value: Any
    children: "dict[str | int, YamlNode]" = field(default_factory=dict)
    height: int = 0


def parse(content: bytes) -> list[YamlNode]:
    """The root of each document that is not empty. The caller limits the size."""
    text = _MARK_AT_LINE_START.sub("", _text_of(content))
    if _JSON_START.match(text):
        text = _JSON_ESCAPE.sub(_join_surrogates, text)
    try:
        roots = list(_Builder(yaml.parse(text, _LOADER)).roots())
    except yaml.MarkedYAMLError as error:
        raise _explain(error, text) from None
    return [root for root in roots if root.value is not None]


def dump(value: object, **options: Any) -> str:
    """In the order given. Text that kubectl would take for a number or a yes is quoted."""
    return str(yaml.dump(value, Dumper=_Dumper, sort_keys=False, **options))


class _Dumper(yaml.SafeDumper):
    """By itself, PyYAML writes the texts `y`, `1e3` and `0o17` bare."""


_Dumper.add_implicit_resolver(
    "!not-text", re.compile(rf"([yYnN]|{_INTEGER.pattern}|{_FLOAT.pattern})$"), None
)


class _Reader(Reader):
    """PyYAML's decoder, which takes UTF-8, or UTF-16 with a byte order mark."""

    def check_printable(self, data: str) -> None:
        if found := self.NON_PRINTABLE.search(data):
            line, code = data.count("\n", 0, found.start()) + 1, ord(found[0])
            cause = f"control character U+{code:04X} is not allowed" if code else _NOT_UTF_8
            raise BadYaml(line, cause)


def _text_of(content: bytes) -> str:
    try:
        return str(_Reader(content).buffer).removesuffix("\0")
    except ReaderError as error:
        raise BadYaml(content.count(b"\n", 0, error.position) + 1, _NOT_UTF_8) from None


def _join_surrogates(escape: re.Match[str]) -> str:
    """JSON spells an emoji as two escapes, which is the one thing in JSON that YAML refuses."""
    return escape[0] if escape[0] == r"\\" else str(json.loads(f'"{escape[0]}"'))


class _Builder:
    def __init__(self, events: Iterator[yaml.Event]) -> None:
        self._events = events
        self._anchors: dict[str, tuple[YamlNode, int, int]] = {}  # with the values and characters
        self._values = 0
        self._characters = 0

    def roots(self) -> Iterator[YamlNode]:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                self._anchors.clear()
                yield self._node(next(self._events), depth=0)

    def _node(self, event: Any, depth: int) -> YamlNode:
        line = _line_of(event)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), line, depth)
        if event.tag and event.tag not in _TEXT_TAGS | _OTHER_TAGS:
            raise BadYaml(line, "tags are not supported; put text that starts with ! in quotes")
        values, characters = self._values, self._characters
        if isinstance(event, yaml.ScalarEvent):
            self._charge(line, depth, 1, len(event.value))
            node = YamlNode(line, _scalar(event))
        else:
            self._charge(line, depth + 1, 1, 0)
            node = self._collection(event, depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = node, self._values - values, self._characters - characters
        return node

    def _alias(self, name: str, line: int, depth: int) -> YamlNode:
        if name not in self._anchors:
            raise BadYaml(line, "this alias has no complete anchor before it in its document")
        node, values, characters = self._anchors[name]
        self._charge(line, depth + node.height, values, characters)
        return node

    def _collection(self, start: yaml.Event, depth: int) -> YamlNode:
        value: object
        if isinstance(start, yaml.MappingStartEvent):
            children = self._entries(depth)
            value = {key: child.value for key, child in children.items()}
        else:
            children = dict(enumerate(self._node(event, depth) for event in self._members()))
            value = [child.value for child in children.values()]
        height = 1 + max((child.height for child in children.values()), default=0)
        return YamlNode(_line_of(start), value, children, height)

    def _entries(self, depth: int) -> dict[str | int, YamlNode]:
        own: dict[str | int, YamlNode] = {}
        merged: dict[str | int, YamlNode] = {}
        for event in self._members():
            key = self._node(event, depth)
            if key.height:
                raise BadYaml(key.line, "a key must be text; is this an unfilled {{ template }}?")
            name = event.value if isinstance(event, yaml.ScalarEvent) else str(key.value)
            child = replace(self._node(next(self._events), depth), line=_line_of(event))
            if name == "<<" and not getattr(event, "style", None):
                _merge(child, into=merged)
            elif name in own:
                cause = f"key {name[:100]!r} is already set on line {own[name].line}; keep one"
                raise BadYaml(child.line, cause, quotes=True)
            else:
                own[name] = child
        return merged | own

    def _members(self) -> Iterator[yaml.Event]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _charge(self, line: int, depth: int, values: int, characters: int) -> None:
        self._values += values
        self._characters += characters
        if depth > MAX_DEPTH:
            raise BadYaml(line, f"nesting may be at most {MAX_DEPTH} levels deep")
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            limits = f"{MAX_VALUES:,} keys and values, or {MAX_CHARACTERS >> 20} MiB"
            raise BadYaml(line, f"with its aliases expanded, the file has more than {limits}")


def _merge(source: YamlNode, *, into: dict[str | int, YamlNode]) -> None:
    for mapping in source.children.values() if isinstance(source.value, list) else [source]:
        if not isinstance(mapping.value, dict):
            raise BadYaml(source.line, "<< takes a mapping, or a list of mappings")
        for key, child in mapping.children.items():
            into.setdefault(key, child)


def _scalar(event: yaml.ScalarEvent) -> object:
    text: str = event.value
    if event.tag in _TEXT_TAGS or (event.style and not event.tag):
        return text
    if not text or text in _WORDS:
        return _WORDS.get(text)
    if _OCTAL.fullmatch(text):
        return int(text, 8)
    if _INTEGER.fullmatch(text):
        return int(text, 0)
    if _FLOAT.fullmatch(text) and math.isfinite(float(text)):
        return float(text)
    return text


def _line_of(event: yaml.Event) -> int:
    return event.start_mark.line + 1 if event.start_mark else 1


def _explain(error: yaml.MarkedYAMLError, text: str) -> BadYaml:
    lines = text.splitlines() or [""]
    line = min(error.problem_mark.line + 1 if error.problem_mark else 1, len(lines))
    if re.match(r"[ -]*\t", lines[line - 1]):
        return BadYaml(line, "YAML is indented with spaces, and this line has a tab")
    if re.search(r"(^ *|[:-])\xa0", "\n".join(lines[max(line - 2, 0) : line]), re.MULTILINE):
        return BadYaml(line, "this line or the one above has a no-break space; use a plain one")
    if lines[line - 1].lstrip().startswith("```"):
        return BadYaml(line, "this is a Markdown code fence, not YAML; remove it")
    comments = [n for n, each in enumerate(lines[:line], 1) if each.lstrip().startswith("//")]
    if comments and not any(map(_STARTS_BLOCK.search, lines[: comments[-1]])):
        return BadYaml(comments[-1], "a comment starts with #, not with //")
    if error.context == "while scanning an alias":
        return BadYaml(line, 'a * starts an alias; for the character itself, write "*"')
    began = error.context_mark.line + 1 if error.context_mark else line
    context = f", {error.context} from line {began}" if began < line else ""
    return BadYaml(line, f"not valid YAML: {error.problem}{context}", quotes=True)
