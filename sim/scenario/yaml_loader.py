"""Reading YAML or JSON as people save it, within limits, and finding the line of any part of it.

Every scalar is read as text, and the schema says what it means. So `no` can be a key, and `1.10` keeps its zero.

The loader builds values straight from the parser's events. PyYAML's usual tree of nodes takes several times the memory,
and its C code overflows the stack on deep nesting before any limit can be checked. Line numbers are not kept: only an
error needs one, so `Document.place` parses the text again.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from relevo.schemas.errors import InputError, KeyPath
from relevo.schemas.text import encodable

try:
    from yaml import CSafeLoader as SafeLoader
except ImportError:  # PyYAML was built without libyaml.
    from yaml import SafeLoader  # type: ignore[assignment]

MAX_NODES = 2_000_000
MAX_NESTING = 100
MAX_TASKS = 200_000

_NULLS = ("", "~", "null", "Null", "NULL")
_SURROGATE_ESCAPES = re.compile(r"\\\\|(?:\\u[dD][89a-fA-F][0-9a-fA-F]{2})+")
_RAW_IN_JSON_ONLY = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_FENCES = re.compile(r"^```\w* *$", re.MULTILINE)
_LAYOUT = re.compile(r'^[ \xa0-]*(?:"?\w+"?:[ \xa0]*)?', re.MULTILINE)
_JSON_COMMENTS = re.compile(r"^ *//.*", re.MULTILINE)
_FIXES = {
    "cannot start any token": "indent with spaces, not tabs, and put text that starts with a symbol in quotes",
    "mapping values are not allowed": "check the indentation, and put text that holds ': ' in quotes",
    "nesting depth": f"keep it under {MAX_NESTING} levels deep",
    "unknown escape": "write a backslash twice, or use single quotes",
}


class Document:
    """A parsed text: its `data`, and the place of each part. `name` is what errors call it."""

    def __init__(self, name: str, text: str) -> None:
        self._name = name
        self._text = _tidy(text)
        try:
            self.data = self._parse()
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            raise InputError(f"{name}:{line}: {_explain(error)}") from None
        except yaml.reader.ReaderError:
            match = yaml.reader.Reader.NON_PRINTABLE.search(self._text)
            line = self._text.count("\n", 0, match.start() if match else 0) + 1
            raise InputError(f'{name}:{line}: a control character; remove it, or write it as in "\\x1b"') from None

    def place(self, path: KeyPath) -> str:
        """NAME:LINE of the part at `path`, or of the nearest part above it that the text has."""
        return f"{self._name}:{_Loader(self._name, self._text).find_line(path) + 1}"

    def _parse(self) -> Any:
        try:
            return _Loader(self._name, self._text).get_single_data()
        except yaml.scanner.ScannerError as error:
            if "Unicode character escape" not in (error.problem or ""):
                raise
        self._text = _SURROGATE_ESCAPES.sub(_join_surrogates, self._text)
        return _Loader(self._name, self._text).get_single_data()


class _Anchor(NamedTuple):
    """A value with an `&name`, and what each alias of it counts toward the limits."""

    value: Any
    nodes: int
    tasks: int
    levels: int


class _Loader(SafeLoader):
    """Reads one text, once. A method that reads a node takes its first event, and its `depth`: 1 for the root."""

    def __init__(self, name: str, text: str) -> None:
        super().__init__(text)
        self._name = name
        self._anchors: dict[str, _Anchor] = {}
        self._nodes = self._tasks = self._deepest = 0
        self._event: Any = None  # The last one read. An error is reported at its line.

    def get_single_data(self) -> Any:
        """The first document that is not empty."""
        documents: list[Any] = []
        for event in self._roots():
            if isinstance(event, yaml.CollectionStartEvent) and any(documents):
                raise self._error("a second document; keep one scenario in each file")
            documents.append(self._read(event, 1))
        return next((document for document in documents if document is not None), None)

    def find_line(self, path: KeyPath) -> int:
        """The line, from 0, of the last key or list item of `path` that the text has. Aliases are not followed."""
        line = 0
        node: Any = None
        label: str | int
        for node in self._roots():
            line = node.start_mark.line
            if not path or isinstance(node, yaml.CollectionStartEvent):
                break
        for part in path:
            if not isinstance(node, yaml.CollectionStartEvent):
                break
            is_mapping = isinstance(node, yaml.MappingStartEvent)
            for index, first in enumerate(self._children()):
                label, node = index, first
                if is_mapping:
                    label, node = getattr(first, "value", ""), self._next()
                if label == part:
                    line = first.start_mark.line
                    break
                self._skip(node)
            else:
                break
        return line

    def _next(self) -> Any:
        self._event = self.get_event()
        return self._event

    def _roots(self) -> Iterator[Any]:
        """The first event of each document."""
        return (event for event in iter(self._next, None) if isinstance(event, yaml.NodeEvent))

    def _children(self) -> Iterator[Any]:
        """The first event of each child of the open collection. The caller reads the rest of that child."""
        while not isinstance(self._next(), yaml.CollectionEndEvent):
            yield self._event

    def _skip(self, event: Any) -> None:
        if isinstance(event, yaml.CollectionStartEvent):
            for child in self._children():
                self._skip(child)

    def _read(self, event: Any, depth: int, is_key: bool = False) -> Any:
        if event.anchor is None:
            value = self._build(event, depth, is_key)
        elif isinstance(event, yaml.AliasEvent):
            value = self._expand_alias(event.anchor, depth)
        else:
            value = self._build_anchor(event, depth, is_key)
        if is_key and value == "id":
            self._tasks += 1
        if self._nodes > MAX_NODES or self._tasks > MAX_TASKS:
            limit = f"{MAX_TASKS:,} tasks" if self._tasks > MAX_TASKS else f"{MAX_NODES:,} nodes"
            raise self._error(f"more than {limit}, with aliases expanded; split the scenario")
        return value

    def _build(self, event: Any, depth: int, is_key: bool) -> Any:
        self._nodes += 1
        if isinstance(event, yaml.ScalarEvent):
            if event.value in _NULLS and not event.style and not is_key:
                return None
            return encodable(event.value)
        self._reach(depth + 1)
        if isinstance(event, yaml.SequenceStartEvent):
            return [self._read(child, depth + 1) for child in self._children()]
        return self._build_mapping(depth)

    def _build_mapping(self, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        bases = None
        for event in self._children():
            key = self._read(event, depth + 1, is_key=True)
            if not isinstance(key, str):
                raise self._error("a key must be text; put it in quotes")
            if key in own:
                raise self._error(f"duplicate key {key[:80]!r}; keep one of the two")
            value = self._read(self._next(), depth + 1)
            if key == "<<":
                bases = value
            else:
                own[key] = value
        if bases:
            own = self._merge(bases) | own
        # A key with no value, as when all its lines are commented out, takes its default.
        return {key: value for key, value in own.items() if value is not None}

    def _merge(self, bases: Any) -> dict[str, Any]:
        """The keys that `<<` brings in. An earlier base wins over a later one."""
        merged: dict[str, Any] = {}
        for base in reversed(bases if isinstance(bases, list) else [bases]):
            if not isinstance(base, dict):
                raise self._error("<< merges keys and values; give it an alias of a mapping")
            merged |= base
        return merged

    def _build_anchor(self, event: Any, depth: int, is_key: bool) -> Any:
        nodes, tasks, deepest = self._nodes, self._tasks, self._deepest
        self._deepest = depth
        value = self._build(event, depth, is_key)
        self._anchors[event.anchor] = _Anchor(value, self._nodes - nodes, self._tasks - tasks, self._deepest - depth)
        self._reach(deepest)
        return value

    def _expand_alias(self, name: str, depth: int) -> Any:
        if name not in self._anchors:
            raise self._error(f"*{name} names no finished anchor; define it above, or put the text in quotes")
        anchor = self._anchors[name]
        self._nodes += anchor.nodes
        self._tasks += anchor.tasks
        self._reach(depth + anchor.levels)
        return anchor.value

    def _reach(self, depth: int) -> None:
        if depth > MAX_NESTING:
            raise self._error(f"nested more than {MAX_NESTING} levels deep; flatten it")
        self._deepest = max(self._deepest, depth)

    def _error(self, problem: str) -> InputError:
        return InputError(f"{self._name}:{self._event.start_mark.line + 1}: {problem}")


def _explain(error: yaml.MarkedYAMLError) -> str:
    """A syntax error's cause and its likeliest fix."""
    problem = error.problem or ""
    fix = next((fix for sign, fix in _FIXES.items() if sign in problem), "check the brackets, quotes and indentation")
    if error.context_mark:
        problem += f", {error.context} from line {error.context_mark.line + 1}"
    return f"{problem}; {fix}"


def _tidy(text: str) -> str:
    """Undoes what pasting from a page adds, and makes JSON into YAML. Every line keeps its number."""
    if text.lstrip().startswith("```"):
        text = _FENCES.sub("", text)
    if "\xa0" in text:
        text = _LAYOUT.sub(lambda match: match[0].replace("\xa0", " "), text)
    if text.lstrip().startswith(("{", "//")):
        text = _JSON_COMMENTS.sub("", text.replace("\t", " "))
    if re.match(r'\s*\{\s*"', text):
        text = _RAW_IN_JSON_ONLY.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
    return text


def _join_surrogates(match: re.Match[str]) -> str:
    """JSON spells an emoji as two escapes, which libyaml refuses. A lone half is kept as its spelling."""
    if match[0] == "\\\\":
        return match[0]
    return encodable(json.loads(f'"{match[0]}"')).replace("\\", "\\\\")
