"""The one scrubber: it takes credentials out of text and data before they are written or shown.

A credential is known by its name (`password=...`), its place (`user:...@host`), its shape (`sk-...`), or because it is
the value of an environment variable that is named like a key. Scrubbing twice gives the same as scrubbing once, and
the time is linear. Two different credentials may scrub to the same text, so never tell calls apart by scrubbed values.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any

REDACTED = "REDACTED"
"""It has only letters, so a URL, a header or JSON that holds it is still valid."""

_MIN_KEY_CHARS = 16
_Span = tuple[int, int, str]
"""Where a credential starts and ends, and what replaces it."""

# Names are compared in snake case: `X-Api-Key` and `apiKey` end in `api_key`.
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[-. ]")
_GROUP_NAME = re.compile(r"(.*_)?(auth|authorization|cookies?|credentials?|secrets)")
_SECRET_NAME = re.compile(
    r".*pass(wd|word|phrase)|(.*_)?(secret|(access|account|api|encryption|private|secret|signing|subscription)_?key"
    r"|(access|api|auth|bearer|refresh|session)_?token|amz_signature|goog_signature)"
)
_TOKEN_NAME = re.compile(r"(.*_)?token")
_CURSOR_NAME = re.compile(
    r"(.*_)?(client|continuation|cursor|delta|idempotency|next|page|pagination|resume|sync)_token"
)
_KEY_PARAMETERS = ("key", "sig", "signature", "appid")
_KEY_VARIABLE = re.compile(r"(^|_)((API)?KEYS?|TOKENS?|SECRETS?|CREDENTIALS?|PASS|PAT)(_|$)|PASS(WD|WORD|PHRASE)|AUTH$")
_PLACE_VARIABLE = re.compile(r"_(DIR|ENDPOINT|FILE|NAME|PATH|URI|URL)$")

_SHAPE = re.compile(
    r"""(?: (?<![\w-]) | (?<=\\[nrt]) | (?<=%3D) | (?<=%20) )
    (?: sk-(?=[\w-]*[0-9A-Z*])[\w*-]{16,}                           # OpenAI, Anthropic and many others
      | (?:[sr]k_(?:live|test)|whsec|gh[opsur]|github_pat|lsv2_[a-z]{2})_\w{16,}  # Stripe, GitHub, LangSmith
      | (?:hf|gsk|npm|r8)_[A-Za-z0-9]{30,}                          # Hugging Face, Groq, npm, Replicate
      | (?:xai|pplx)-[A-Za-z0-9]{30,}
      | (?:glpat|xox[abeprs]|xapp|tvly|pypi(?=-AgE))-[\w-]{16,}     # GitLab, Slack, Tavily, PyPI
      | A[KS]IA[A-Z0-9]{16}\b                                       # AWS
      | AIza[\w-]{30,} | ya29\.[\w.-]{20,}                          # Google
      | eyJ[\w-]{8,}+\.eyJ[\w-]++\.[\w-]*                           # A JSON web token
      | -----BEGIN[A-Z ]{1,20}PRIVATE[ ]KEY-----(?:(?!-----END)[^"'])*+(?:-----END[A-Z ]{1,40}-----)?
    )""",
    re.VERBOSE | re.ASCII,
)
_PLACED = re.compile(
    r"""://[^\s:/@"'\\]*+:(?!\d+[,;])([^\s/?\#"'\\]+)@              # scheme://user:password@host
      | ://([\w-]{20,}+)@                                           # scheme://token@host
      | Bearer[ ](?=[\w.~+/-]*\d|[\w.~+/-]{20})([\w.~+/-]{8,}=*)
      | hooks\.slack\.com/services/([\w/]+)
      | /bot(\d+:[\w-]{30,})                                        # Telegram
    """,
    re.VERBOSE | re.ASCII,
)
_NAME = re.compile(r"""(?<![\w-])(?:([\w-]{3,80}+)(\\*["'])?([ ]?[:=][ ]?)|(--[\w-]{3,80}+)[ ])""", re.ASCII)
_QUOTED_VALUE = re.compile(r"""b?(\\*+["'])(?![,:)}\] ])((?:(?!\1)(?:\\.|[^\\\n])){1,4096}+)\1""")
_BARE_VALUE = re.compile(r"""(?:(?:Basic|Bearer|Token)[ ])?([^\s"'\\&,;()<>\[\]{}]++)""")
_REST_OF_LINE = re.compile(r"""[^\r\n"'\\]*""")


def is_secret(name: object, value: object) -> bool:
    """Whether a field, an argument or a header of this name holds a credential."""
    if not isinstance(name, str) or value is None or isinstance(value, bool):
        return False
    match _kind_of_name(name):
        case "group":
            return not isinstance(value, int | float)
        case "secret":  # In a JSON Schema, `password` names a dict that only describes it.
            return not isinstance(value, dict) or "$" in value
        case "token":  # A short one is more likely a word or a ticker.
            return isinstance(value, str) and len(value) >= _MIN_KEY_CHARS
    return False


def scrub(value: Any) -> Any:
    """A copy of JSON-like data, in the same shape. A string is scrubbed as text; any other object is left as it is."""
    if isinstance(value, str):
        return scrub_text(value)
    if isinstance(value, dict):
        return {scrub(name): _blank(part) if is_secret(name, part) else scrub(part) for name, part in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(scrub, value))
    return value


def scrub_text(text: str) -> str:
    """Any text: a message, a URL, a command, a `repr`. Scrub before you shorten, or half a key may be left."""
    spans = _find(text)
    return _replace(text, spans, 0, len(text)) if spans else text


def scrub_chunks(chunks: Sequence[str]) -> list[str]:
    """The pieces of one text. A credential that spans several is replaced in the piece where it starts."""
    text = "".join(chunks)
    spans = _find(text)
    scrubbed, first = [], 0
    for chunk, end in zip(chunks, accumulate(map(len, chunks)), strict=True):
        last = first
        while last < len(spans) and spans[last][0] < end:
            last += 1
        scrubbed.append(_replace(text, spans[max(first - 1, 0) : last], end - len(chunk), end))
        first = last
    return scrubbed


def scrub_headers(headers: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    return [(name, REDACTED if _is_secret_header(name, value) else scrub_text(value)) for name, value in headers]


def placeholders() -> dict[str, str]:
    """Each environment variable that holds a key, and the text that stands for its value in whatever is scrubbed."""
    keys = _environment.secrets()
    return {name: keys[value] for name, value in os.environ.items() if value in keys}


class _Environment:
    """The keys in the environment. They are looked for again only when it has changed."""

    def __init__(self) -> None:
        self._seen: dict[Any, Any] = {}
        self._keys: dict[str, str] = {}

    def secrets(self) -> dict[str, str]:
        """Each key, and its placeholder. Variables that hold one key share the placeholder of the first by name."""
        raw = getattr(os.environ, "_data", os.environ)  # Going through `os.environ` is 100 times slower.
        if raw != self._seen:
            seen, variables = dict(raw), sorted(os.environ.items(), reverse=True)
            self._keys = {value: _placeholder(name, value) for name, value in variables if _holds_key(name, value)}
            self._seen = seen
        return self._keys


_environment = _Environment()


def _holds_key(name: str, value: str) -> bool:
    is_named_so = _KEY_VARIABLE.search(name.upper()) and not _PLACE_VARIABLE.search(name.upper())
    return bool(is_named_so) and len(value) >= _MIN_KEY_CHARS and not os.path.exists(value)


def _placeholder(name: str, value: str) -> str:
    return value if value.startswith(REDACTED) else f"{REDACTED}_{name}_VALUE"


@lru_cache(maxsize=4096)
def _kind_of_name(name: str) -> str | None:
    name = _WORD_BREAK.sub("_", name[-80:]).lower()
    if _SECRET_NAME.fullmatch(name):
        return "secret"
    if _GROUP_NAME.fullmatch(name):
        return "group"
    return "token" if _TOKEN_NAME.fullmatch(name) and not _CURSOR_NAME.fullmatch(name) else None


def _is_secret_header(name: str, value: str) -> bool:
    name = name.lower()
    return is_secret(name, value) or (name.endswith("-key") and "idempotency" not in name)


def _blank(value: Any) -> Any:
    """All that is under a secret's name. The tags of `values.dump` stay, so that the value can still be loaded."""
    if isinstance(value, dict):
        return {name: part if name in ("$", "class") else _blank(part) for name, part in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_blank, value))
    return value if value is None or isinstance(value, bool) or value == "" else REDACTED


def _find(text: str) -> list[_Span]:
    """In order, and without overlaps."""
    spans: list[_Span] = []
    if len(text) >= _MIN_KEY_CHARS:
        for key, placeholder in _environment.secrets().items():
            if key in text:
                spans += [(*match.span(), placeholder) for match in re.finditer(re.escape(key), text)]
        spans += [(*match.span(), REDACTED) for match in _SHAPE.finditer(text)]
    spans += [(*match.span(match.lastindex or 0), REDACTED) for match in _PLACED.finditer(text)]
    if "=" in text or ":" in text or "--" in text:
        spans += _named_values(text)
    merged: list[_Span] = []
    for start, end, replacement in sorted(spans, key=lambda span: (span[0], -span[1], len(span[2]))):
        if merged and start < merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]), merged[-1][2])
        else:
            merged.append((start, end, replacement))
    return merged


def _named_values(text: str) -> Iterator[_Span]:
    """As in `password=x`, `"api_key": "x"`, `Cookie: x` and `--token x`."""
    at = 0
    while match := _NAME.search(text, at):
        name, at = match[1] or match[4], match.end()
        if text[match.start() - 1 : match.start()] == "\\":  # The `n` of an escaped line break.
            name = name[1:]
        is_parameter = name in _KEY_PARAMETERS and text[match.start() - 1 : match.start()] in ("?", "&")
        if not (is_parameter or _kind_of_name(name)):
            continue
        if found := _QUOTED_VALUE.match(text, at):
            (start, at), is_value = found.span(2), True
        elif found := _BARE_VALUE.match(text, at):
            start, at = found.span(1)
            is_code = (
                text[at : at + 1] in ("(", "[") or found[1] in (name, f"self.{name}", "None") or found[1][0] in "$="
            )
            # After `password: ` may come prose or a type. Only something like a key is taken from there.
            is_like_key = match[3] == "=" or start > found.start() or not found[1].strip(".:!?").isalpha()
            is_value = not is_code and not match[2] and (is_like_key or len(found[1]) >= _MIN_KEY_CHARS)
            if is_value and name.lower().endswith("cookie") and (rest := _REST_OF_LINE.match(text, at)):
                at = rest.end()
        else:
            continue
        if is_value and (at - start >= _MIN_KEY_CHARS if is_parameter else is_secret(name, text[start:at])):
            yield start, at, REDACTED


def _replace(text: str, spans: Iterable[_Span], at: int, stop: int) -> str:
    """`text[at:stop]`, with the spans replaced. One that starts before `at` is only cut out."""
    parts, begin = [], at
    for start, end, replacement in spans:
        if start >= begin:
            parts += [text[at:start], replacement]
        at = max(at, end)
    return "".join(parts) + text[at:stop]
