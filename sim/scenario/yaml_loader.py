"""Reading YAML or JSON as people save it, within limits, and finding the line of any part of it.

Every scalar is read as text, and the schema says what it means. So `no` can be a key, and `1.10` keeps its zero.
"""

import json
import re
from dataclasses import dataclass
from typing import Any

import yaml

from relevo.schemas.errors import InputError
from relevo.schemas.text import encodable

MAX_NODES = 2_000_000
MAX_NESTING = 100
MAX_TASKS = 200_000

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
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


@dataclass(slots=True)
class _Open:
    """A list or mapping whose end is still to come."""

    value: Any
    anchor: str | None
    nodes_before: int
    tasks_before: int
    key: str | None = None
    merged: Any = None
    depth: int = 1


class Document:
    def __init__(self, name: str, text: str) -> None:
        """`name` is what errors call it."""
        self._name = name
        self._text = _tidy(text)
        try:
            self.data = self._parse()
        except yaml.MarkedYAMLError as error:
            fix = next((fix for sign, fix in _FIXES.items() if sign in (error.problem or "")), None)
            begun = f", {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
            fix = fix or "check the brackets, quotes and indentation"
            raise self._error(error.problem_mark, f"{error.problem}{begun}; {fix}") from None
        except yaml.reader.ReaderError:
            match = yaml.reader.Reader.NON_PRINTABLE.search(self._text)
            line = self._text.count("\n", 0, match.start() if match else 0) + 1
            raise InputError(f'{name}:{line}: a control character; remove it, or write it as in "\\x1b"') from None

    def place(self, path: tuple[str | int, ...]) -> str:
        """NAME:LINE of a part of the document, or of as much of the path as it spells out."""
        line, trail = 0, list[Any]()  # The key or index reached in each open collection. None awaits a key.
        for event in yaml.parse(self._text, _Loader):
            if isinstance(event, yaml.CollectionEndEvent):
                trail.pop()
                if tuple(trail) == path[: len(trail)]:
                    break
            elif not isinstance(event, yaml.NodeEvent):
                continue
            else:
                is_key = bool(trail) and trail[-1] is None
                if is_key:
                    trail[-1] = getattr(event, "value", "")
                if tuple(trail) == path[: len(trail)] and (is_key or not trail or isinstance(trail[-1], int)):
                    line = event.start_mark.line if event.start_mark else line
                    if len(trail) == len(path):
                        break
                if isinstance(event, yaml.CollectionStartEvent):
                    trail.append(0 if isinstance(event, yaml.SequenceStartEvent) else None)
                if is_key or isinstance(event, yaml.CollectionStartEvent):
                    continue
            if trail:
                trail[-1] = trail[-1] + 1 if isinstance(trail[-1], int) else None
        return f"{self._name}:{line + 1}"

    def _parse(self) -> Any:
        try:
            return self._build()
        except yaml.scanner.ScannerError as error:
            if "Unicode character escape" not in (error.problem or ""):
                raise
        self._text = _SURROGATE_ESCAPES.sub(_join_surrogates, self._text)
        return self._build()

    def _build(self) -> Any:
        documents = _Open([], None, 0, 0)
        stack, anchors, nodes, tasks = [documents], dict[str, tuple[Any, int, int, int]](), 0, 0
        for event in yaml.parse(self._text, _Loader):
            depth = 0
            if isinstance(event, yaml.ScalarEvent):
                nodes += 1
                is_key = stack[-1].key is None and isinstance(stack[-1].value, dict)
                tasks += is_key and event.value == "id"
                value = None if event.value in _NULLS and not event.style and not is_key else encodable(event.value)
                if event.anchor:
                    anchors[event.anchor] = value, 1, 0, 0
            elif isinstance(event, yaml.CollectionStartEvent):
                if len(stack) == 1 and any(documents.value):
                    raise self._error(event.start_mark, "a second document; keep one scenario in each file")
                stack.append(
                    _Open([] if isinstance(event, yaml.SequenceStartEvent) else {}, event.anchor, nodes, tasks)
                )
                nodes += 1
                if len(stack) <= MAX_NESTING:
                    continue
            elif isinstance(event, yaml.CollectionEndEvent):
                done = stack.pop()
                value, depth = self._close(done, event), done.depth
                if done.anchor:
                    anchors[done.anchor] = value, nodes - done.nodes_before, tasks - done.tasks_before, depth
            elif isinstance(event, yaml.AliasEvent):
                if event.anchor not in anchors:
                    problem = f"*{event.anchor} names no finished anchor; define it above, or put the text in quotes"
                    raise self._error(event.start_mark, problem)
                value, more_nodes, more_tasks, depth = anchors[event.anchor]
                nodes, tasks = nodes + more_nodes, tasks + more_tasks
            else:
                continue
            if len(stack) + depth > MAX_NESTING:
                raise self._error(event.start_mark, f"nested more than {MAX_NESTING} levels deep; flatten it")
            if nodes > MAX_NODES or tasks > MAX_TASKS:
                limit = f"{MAX_TASKS:,} tasks" if tasks > MAX_TASKS else f"{MAX_NODES:,} nodes"
                raise self._error(event.start_mark, f"more than {limit}, with aliases expanded; split the scenario")
            self._add(stack[-1], value, depth, event)
        return next((document for document in documents.value if document is not None), None)

    def _add(self, parent: _Open, value: Any, depth: int, event: yaml.Event) -> None:
        if depth >= parent.depth:
            parent.depth = depth + 1
        if isinstance(parent.value, list):
            parent.value.append(value)
        elif parent.key == "<<":
            parent.merged, parent.key = value, None
        elif parent.key is not None:
            parent.value[parent.key], parent.key = value, None
        elif not isinstance(value, str):
            raise self._error(event.start_mark, "a key must be text; put it in quotes")
        elif value in parent.value:
            raise self._error(event.start_mark, f"duplicate key {value[:80]!r}; keep one of the two")
        else:
            parent.key = value

    def _close(self, done: _Open, event: yaml.Event) -> Any:
        if isinstance(done.value, list):
            return done.value
        merged: dict[str, Any] = {}
        for other in reversed(done.merged if isinstance(done.merged, list) else [done.merged or {}]):
            if not isinstance(other, dict):
                raise self._error(event.start_mark, "<< merges keys and values; give it an alias of a mapping")
            merged |= other
        # A key with no value, as when all its lines are commented out, takes its default.
        return {key: value for key, value in (merged | done.value).items() if value is not None}

    def _error(self, mark: Any, problem: str) -> InputError:
        return InputError(f"{self._name}:{mark.line + 1 if mark else 1}: {problem}")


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
