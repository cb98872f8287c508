"""What an agent knows of one file, and whether the file still bears it out.

Text is held as UTF-8 with LF line ends and no BOM, which takes a quarter of what `str` may.
"""

import codecs
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from relevo.claude_code.staleness.slices import Edit, Step, affordable, all_occur, replay
from relevo.claude_code.transcript.rows import as_objects, as_text, parse_object

Form = Literal["text", "trimmed", "cells", "bytes"]

_CARRIAGE_RETURNS = re.compile(rb"\r(?<!\r\r)\r*+(?=\n|\Z)")
_QUOTES = {"\u2018": b"'", "\u2019": b"'", "\u201c": b'"', "\u201d": b'"'}


def plain(text: str) -> bytes:
    return _CARRIAGE_RETURNS.sub(b"", text.removeprefix("\ufeff").encode(errors="replace"))


def cell_sources(cells: object) -> bytes:
    """A notebook's code and prose. Running it again changes neither."""
    sources = [cell.get("source") for cell in as_objects(cells)]
    return plain("\n\n".join("".join(map(as_text, s)) if isinstance(s, list) else as_text(s) for s in sources))


@dataclass(slots=True)
class Seen:
    """With neither `whole` nor `steps`, all that is known is that the file was there."""

    whole: bytes | None = None
    form: Form = "text"
    steps: list[Step] = field(default_factory=list)
    """The slices that were read after `whole`, and the edits that may bear on them."""
    is_written: bool = False
    any_quotes: bool = False
    """The CLI restyled an edit's quotes to suit the file, and did not record how."""

    @property
    def known(self) -> bytes:
        parts = (step.new if isinstance(step, Edit) else step for step in self.steps)
        return b"" if self.form == "bytes" else b"\n".join([self.whole or b"", *parts])

    def edit(self, edits: Iterable[Edit], original: bytes | None) -> None:
        """Follows the agent's own edits of a file that held `original`, if the CLI noted that."""
        self.is_written = True
        # An agent that read only slices has not seen the rest, whatever the CLI noted.
        if original is not None and (self.whole is not None or not self.steps):
            self.whole, self.form, self.steps = original, "text", []
        for edit in edits:
            if not edit.old:
                self.whole, self.form, self.steps = edit.new, "text", []
                continue
            if self.whole is None or self.steps:
                self.steps.append(edit._replace(original=original))
                original = original and edit.against(original).apply(original)
            if self.whole is not None:
                text = _untrimmed(self.whole, edit.old) if self.form == "trimmed" else self.whole
                if self.any_quotes:
                    text, edit = _straight(text), _straight_edit(edit)
                self.whole = edit.against(text).apply(text)

    def matches(self, data: bytes) -> bool:
        """Whether a file that holds `data` is as the agent saw it."""
        if self.form == "bytes":
            return data == self.whole
        whole, steps = self.whole, affordable(self.steps)
        if self.any_quotes:
            whole = whole and _straight(whole)
            steps = [_straight_edit(step) if isinstance(step, Edit) else _straight(step) for step in steps]
        pieces = replay(steps)
        return any(
            (whole in (None, text) or (self.form == "trimmed" and _trim(whole) == _trim(text)))
            and all_occur(pieces, text)
            for text in self.readings(data)
        )

    def readings(self, data: bytes) -> Iterator[bytes]:
        """The ways in which the CLI may have shown a file that holds `data`."""
        if self.form == "cells":
            yield cell_sources((parse_object(data) or {}).get("cells"))
            return
        is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        for encoding in ("utf-16", "utf-8") if is_utf16 else ("utf-8",):
            text = plain(data.decode(encoding, errors="replace"))
            yield _straight(text) if self.any_quotes else text


def _untrimmed(text: bytes, old: bytes) -> bytes:
    """Trimmed text, with as much of its outer whitespace as an edit of `old` proves it had."""
    if old in text or old.strip() not in text:
        return text
    return old[: len(old) - len(old.lstrip())] + text + old[len(old.rstrip()) :]


def _trim(text: bytes | None) -> str:
    return (text or b"").decode(errors="replace").strip()


def _straight_edit(edit: Edit) -> Edit:
    return Edit(_straight(edit.old), _straight(edit.new), edit.everywhere, edit.original and _straight(edit.original))


def _straight(text: bytes) -> bytes:
    for curly, straight in _QUOTES.items():
        text = text.replace(curly.encode(), straight)
    return text
