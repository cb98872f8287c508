"""Reading a scenario file, as whichever editor saved it."""

import codecs
import io
import json
from pathlib import Path

from relevo.schemas.errors import InputError

# A byte that is not UTF-8 is read as Windows-1252. Only that byte is, so one stray quote does not garble the rest.
codecs.register_error("relevo-cp1252", lambda e: (e.object[e.start : e.end].decode("cp1252", "replace"), e.end))  # type: ignore[attr-defined]


def read_text(path: Path, max_bytes: int) -> str:
    """The file's text, with LF line ends."""
    try:
        with open(path, "rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot read it ({error.strerror}); check the path") from None
    if len(data) > max_bytes:
        raise InputError(f"{path}:1: larger than the limit of {max_bytes // 2**20} MiB; split the file")
    text = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), "relevo-cp1252").read()
    return text.lstrip("\ufeff").rstrip("\x00\x1a")
