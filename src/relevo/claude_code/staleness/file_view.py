"""What an agent knows of one file, and whether the file still matches it.

A view holds the whole text, or slices of it, or both. The agent's own edits are applied to the view, so only a change
made by someone else is a mismatch, and only until the agent reads the changed lines again. Text is held as UTF-8
bytes with LF line ends and no BOM, since a `str` can take four times the memory.
"""

import codecs
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from relevo.claude_code.staleness.rereads import Rereads
from relevo.claude_code.staleness.slices import Edit, Slice, Step, missing_from, occurs_in, replay, within_budget
from relevo.claude_code.transcript.rows import as_objects, as_text, parse_object

Form = Literal["text", "trimmed", "cells", "bytes"]
"""How the file was shown: as it is, without its outer whitespace, as a notebook's cells, or as an image."""

_CARRIAGE_RETURNS = re.compile(rb"\r(?<!\r\r)\r*+(?=\n|\Z)")
_QUOTES = {"\u2018": b"'", "\u2019": b"'", "\u201c": b'"', "\u201d": b'"'}


def normalize(text: str) -> bytes:
    data = text.removeprefix("\ufeff").encode(errors="replace")
    return _CARRIAGE_RETURNS.sub(b"", data) if b"\r" in data else data


def cell_sources(cells: object) -> bytes:
    """A notebook's code and prose. Running it again changes neither."""
    texts = []
    for cell in as_objects(cells):
        source = cell.get("source")
        lines = source if isinstance(source, list) else [source]
        texts.append("".join(map(as_text, lines)))
    return normalize("\n\n".join(texts))


@dataclass(slots=True)
class FileView:
    """One file as the agent saw it. With neither `whole` nor `steps`, it knows only that the file was there."""

    whole: bytes | None = None
    form: Form = "text"
    steps: list[Step] = field(default_factory=list)
    """The slices that were read after `whole`, and the edits that may bear on them."""
    is_written: bool = False
    ignores_quote_style: bool = False
    """The CLI restyled an edit's quotes to suit the file, and did not record how."""
    presence: Literal["there", "removed", "either"] = "there"
    """Whether the agent expects to find the file."""
    former: tuple[bytes, ...] = ()
    """What it once saw in the file, and had seen changed by the time of an edit."""
    has_unknown_lines: bool = False
    """A shell command showed or wrote some of it, and what that was cannot be told."""
    other_path: str = ""
    """Where it is instead, if the agent's `mv` took its last word the other way: as a folder, or as a new name."""

    @property
    def known(self) -> bytes:
        parts = (step.new if isinstance(step, Edit) else step.text for step in self.steps)
        return b"" if self.form == "bytes" else b"\n".join([self.whole or b"", *parts])

    def read(self, piece: Slice) -> None:
        is_news = (
            self.whole is None or self.steps or not occurs_in(b"\n%b\n" % self.whole, piece.text, piece.is_trimmed)
        )
        if is_news:
            self.steps.append(piece)

    def drop_matches(self, search: str, found: Iterable[Slice]) -> list[bytes]:
        """Drops what a search found before and now does not, and returns it. Lines that the agent edited stay."""
        copies = {piece.text: len(piece.twins) for piece in found}
        kept: list[Step] = []
        dropped, replaced = [], list[bytes]()
        for step in reversed(self.steps):
            if isinstance(step, Edit):
                replaced.append(step.old)
            elif step.search == search and copies.get(step.text, -1) < len(step.twins):
                is_edited = any(old in step.text or step.text.strip() in old for old in replaced)
                if not is_edited:
                    dropped.append(step.text)
                    continue
            kept.append(step)
        self.steps = kept[::-1]
        return dropped

    def is_superseded_by(self, later: "FileView") -> bool:
        """Whether a later whole read shows that some of what the agent saw is no longer so."""
        if self.former or later.whole is None:
            return bool(self.former)
        if self.whole is not None:
            return _trim(self.whole) != _trim(later.whole)
        return self.superseded(later.whole) != []

    def edit(self, edits: Iterable[Edit], original: bytes | None) -> None:
        """Follows the agent's own edits of a file that held `original`, if the CLI noted that."""
        self.is_written = True
        if original is not None and self._may_adopt(original):
            if self.steps:
                self.former += tuple(self.superseded(original) or ())
            self.whole, self.form, self.steps = original, "text", []
        for edit in edits:
            if not edit.old:
                self.whole, self.form, self.steps = edit.new, "text", []
                continue
            is_in_step = self.whole is not None and not self.steps and original in (None, self.whole)
            if self.whole is not None:
                text, applied = _untrimmed(self.whole, edit.old) if self.form == "trimmed" else self.whole, edit
                if self.ignores_quote_style:
                    text, applied = _straighten_quotes(text), _straighten_edit(edit)
                is_in_step = is_in_step and applied.old in text
                self.whole = applied.against(text).apply(text)
            if not is_in_step:
                self.steps.append(edit._replace(original=original))
            original = original and edit.against(original).apply(original)

    def _may_adopt(self, original: bytes) -> bool:
        """The model never saw `original`, so it may stand in for the view only where the two agree."""
        if self.whole is None:
            return not self.steps
        if self.steps and isinstance(self.steps[-1], Edit) and self.steps[-1].original is not None:
            return False  # They disagreed at the last edit, and nothing has been read since.
        return (self.whole == original and not self.steps) or self.matches(original)

    def matches(self, data: bytes) -> bool:
        """Whether a file that holds `data` is as the agent last saw it."""
        return self.superseded(data) is not None

    def superseded(self, data: bytes) -> list[bytes] | None:
        """The texts that the agent has since seen changed, or None if there is a change that it has not seen."""
        if self.form == "bytes":
            return [] if data == self.whole else None
        whole, steps = self.whole, within_budget(self.steps)
        if self.ignores_quote_style:
            whole = whole and _straighten_quotes(whole)
            steps = list(map(_straighten_step, steps))
        pieces = replay(steps)
        for text in self.readings(data):
            is_same = whole in (None, text) or (self.form == "trimmed" and _trim(whole) == _trim(text))
            missing = missing_from(text, pieces)
            if is_same and not missing:
                return []
            outdated = None if is_same else whole
            if outdated is not None and self.form == "trimmed":
                outdated = _with_margins_of(text, outdated.strip())
            if pieces and Rereads(text).forgives(outdated, pieces, missing):
                return [*missing, outdated or b""]
        return None

    def readings(self, data: bytes) -> Iterator[bytes]:
        """The ways in which the CLI may have shown a file that holds `data`."""
        if self.form == "cells":
            yield cell_sources((parse_object(data) or {}).get("cells"))
            return
        is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        for encoding in ("utf-16", "utf-8") if is_utf16 else ("utf-8",):
            text = normalize(data.decode(encoding, errors="replace"))
            yield _straighten_quotes(text) if self.ignores_quote_style else text


def _untrimmed(text: bytes, old: bytes) -> bytes:
    """Trimmed text, with as much of its outer whitespace as an edit of `old` proves it had."""
    if old in text or old.strip() not in text:
        return text
    return _with_margins_of(old, text)


def _with_margins_of(model: bytes, text: bytes) -> bytes:
    return model[: len(model) - len(model.lstrip())] + text + model[len(model.rstrip()) :]


def _trim(text: bytes | None) -> str:
    return (text or b"").decode(errors="replace").strip()


def _straighten_step(step: Step) -> Step:
    return _straighten_edit(step) if isinstance(step, Edit) else step._replace(text=_straighten_quotes(step.text))


def _straighten_edit(edit: Edit) -> Edit:
    return Edit(
        _straighten_quotes(edit.old),
        _straighten_quotes(edit.new),
        edit.everywhere,
        edit.original and _straighten_quotes(edit.original),
    )


def _straighten_quotes(text: bytes) -> bytes:
    for curly, straight in _QUOTES.items():
        text = text.replace(curly.encode(), straight)
    return text
