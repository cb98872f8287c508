"""Reading a scenario file, as whichever editor saved it."""

import codecs
import io
import json
from pathlib import Path

from relevo.schemas.errors import InputError


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    """Only the bytes that are not UTF-8 are read so. One stray quote then does not garble the rest."""
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("relevo-cp1252", _as_windows_1252)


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
