"""Reading a text file in whichever encoding it was saved."""

import codecs
import os
from functools import partial

from relevo.schemas.errors import InputError

_CHUNK_BYTES = 2**20
_BYTE_ORDER_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]


def read_text(path: str | os.PathLike[str], max_bytes: int) -> str:
    """A file's text with LF line ends. UTF-8, UTF-16 and UTF-32 are told apart; anything else is Windows-1252."""
    too_large = InputError(f"{os.fspath(path)}:1: larger than the limit of {max_bytes // 2**20} MiB; split the file")
    data = bytearray()
    try:
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size > max_bytes:
                raise too_large
            # A pipe has no size, and `read(max_bytes)` would allocate all of `max_bytes` first.
            for chunk in iter(partial(file.read, _CHUNK_BYTES), b""):
                data += chunk
                if len(data) > max_bytes:
                    raise too_large
    except OSError as error:
        raise InputError(f"{os.fspath(path)}: cannot read it ({error.strerror}); check the path") from None
    text = _decode(data).lstrip("\ufeff").rstrip("\x00\x1a")
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def _decode(data: bytearray) -> str:
    encoding = next((encoding for mark, encoding in _BYTE_ORDER_MARKS if data.startswith(mark)), None)
    if encoding is None and b"\0" in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    if encoding:
        return data.decode(encoding, errors="replace")
    # Only the bytes that are not UTF-8 fall back, so one stray byte does not garble the rest.
    return data.decode("utf-8", errors="relevo-windows-1252")


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", errors="replace"), error.end


codecs.register_error("relevo-windows-1252", _as_windows_1252)
