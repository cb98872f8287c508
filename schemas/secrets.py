"""The one scrubber: it takes credentials out of text and data before they are written or shown.

A credential is known by its name (`password=...`), its place (`user:...@host`), its shape (`sk-...`), or because it is
the value of an environment variable that is named like a key. Scrubbing twice gives the same as scrubbing once, and
the time is linear. Two different credentials may scrub to the same text, so never tell calls apart by scrubbed values.
"""

import os
import re
import string
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any

REDACTED = "REDACTED"
"""It has only letters, so a URL, a header or JSON that holds it is still valid."""

_MIN_KEY_CHARS = 16
_MIN_KNOWN_CHARS = 6
_MIN_PASSWORD_CHARS = 8
_MAX_NAME_CHARS = 80
_MAX_CACHED_CHARS = 4096
_LOOK_AHEAD_CHARS = 1000
_Span = tuple[int, int, str]
"""Where a credential starts and ends, and what replaces it."""

# Names are compared in snake case: `X-Api-Key` and `apiKey` end in `api_key`.
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[-. ]")
_GROUP_NAME = re.compile(r"(.*_)?(authorization|cookies?|credentials?|secrets)")
_SECRET_NAME = re.compile(
    r".*pass(wd|word|phrase)|(.*_)?pwd|(admin|db|ftp|mail|root|smtp|user)_pass|(.*_)?(secret|(access|account|api|encryption|private|secret|signing|subscription)_?key"
    r"|(access|api|auth|bearer|refresh|session)_?token|amz_signature|goog_signature)"
)
_TOKEN_NAME = re.compile(r"(.*_)?token")
_CURSOR_NAME = re.compile(
    r"(.*_)?(client|continuation|cursor|delta|idempotency|next|page|pagination|resume|sync)_token"
)
_KEY_PARAMETERS = ("key", "sig", "signature", "appid")
_KEY_VARIABLE = re.compile(r"(^|_)((API)?KEYS?|TOKENS?|SECRETS?|CREDENTIALS?|PASS|PAT)(_|$)|PASS(WD|WORD|PHRASE)|AUTH$")
_PLACE_VARIABLE = re.compile(r"_(DIR|ENDPOINT|FILE|NAME|PATH|URI|URL)$")

_WORD_START = r"(?:(?<![\w-])|(?<=\\[nrt])|(?<=%3D)|(?<=%20))"
_SHAPES = {
    "sk-": r"(?=[\w-]*[0-9A-Z*])[\w*-]{6,}",  # OpenAI, Anthropic and many others
    "sk_live_ sk_test_ rk_live_ rk_test_ whsec_": r"\w{16,}",  # Stripe
    "ghp_ gho_ ghs_ ghu_ ghr_ github_pat_ lsv2_": r"\w{16,}",  # GitHub, LangSmith
    "hf_ gsk_ npm_ r8_ xai- pplx-": r"[A-Za-z0-9]{30,}",  # Hugging Face, Groq, npm, Replicate, xAI, Perplexity
    "glpat- xoxb- xoxp- xapp- tvly- pypi-AgE": r"[\w-]{16,}",  # GitLab, Slack, Tavily, PyPI
    "AKIA ASIA": r"[A-Z0-9]{16}\b",  # AWS
    "AIza ya29.": r"[\w.-]{20,}[\w-]",  # Google
    "eyJ": r"[\w-]{8,}+\.eyJ[\w-]++\.[\w-]*",  # A JSON web token
    "-----BEGIN": r"""[A-Z ]{1,20}PRIVATE KEY-----(?:(?!-----END)[^"'])*+(?:-----END[A-Z ]{1,40}-----)?""",
}
"""Keys that show what they are: how each starts, and the pattern of the rest."""
_PLACES = {
    "://": r"""[^\s:/@"'\\]*+:(?!\d+[,;/])([^\s?#"'\\]{1,200})@|([\w-]{20,}+)@""",  # user:password@host, or token@host
    "Bearer ": r"(?=[\w.~+/-]*\d|[\w.~+/-]{20})([\w.~+/-]{8,}=*)",
    "key provided: ": r"([\w*-]+)",
    "/services/T": r"[A-Z0-9]+/B[A-Z0-9]+/(\w+)",  # A webhook of Slack's
    "/api/webhooks/": r"\d+/([\w-]{30,})",  # One of Discord's
    " -u ": r"[\w.@-]+:(?!\d+\b)([^\s\"'\\]+)",  # curl
    "/bot": r"(\d+:[\w-]{30,})",  # Telegram
}
"""What comes before a credential, and a pattern whose group is the credential."""
_PATTERNS = {start: re.compile(f"{re.escape(start)}(?:{rest})", re.ASCII) for start, rest in _PLACES.items()} | {
    start: re.compile(_WORD_START + re.escape(start) + rest, re.ASCII)
    for starts, rest in _SHAPES.items()
    for start in starts.split()
}
_STARTS = re.compile("|".join(map(re.escape, _PATTERNS)))
"""One search for these is many times quicker than a search for each pattern."""

_NAME_END = re.compile(
    rb"(?:key|token|pass(?:wd|word|phrase)?|pwd|secrets?|auth(?:orization)?|cookies?|credentials?|sig(?:nature)?|appid)"
    rb"(?![\w-])"
)
"""The last word of each name above."""
_NAME_CHARS = string.ascii_letters + string.digits + "_-"
_SPOKEN = re.compile(
    r"""(?i:password|passphrase|(?<=API )key|token) is:? ["'`]?(?=[^\s"'`]{0,200}\d)"""
    r"""([^\s"'`\\]{5,200}[^\s"'`\\.,])"""
)
_NAME = re.compile(
    r"""(?<![\w-])(?: (?P<name>[\w-]{3,80}+) (?P<quote>\\*["'])? (?P<sign>=|[ ]=[ ]|:[ ]*)
                   | (?P<flag>--[\w-]{3,80}+)[ ]
                   | (?P<item>--[\w-]{3,80}+|(?<=\(["'])[\w-]{3,80}+) \\*["'],[ ]? (?=b?\\*["']) )""",
    re.VERBOSE | re.ASCII,
)
_QUOTED = re.compile(r"""b?(\\*+["'])(?![,:)}\] ])((?:(?!\1)(?:\\.|[^\\\n])){1,4096}+)(?:\1|\Z)""")
_BRACKETED = re.compile(r"[(\[{][^()\[\]{}]{0,1000}+[)\]}]")
_BARE = re.compile(r"""(?:(?:Basic|Bearer|Token)[ ])?([^\s"'`\\&,;()<>\[\]{}]++)""")
_DOTTED_NAME = re.compile(r"[A-Za-z_]\w*+(\.[A-Za-z_]\w*+)+")
_REST_OF_LINE = re.compile(r"""[^\r\n"'\\]*""")
_NOT_VALUES = ("None", "null", "true", "false", "True", "False", "str", "string", "bytes", "SecretStr")


def is_secret(name: object, value: object) -> bool:
    """Whether a field, an argument or a header of this name holds a credential."""
    if not isinstance(name, str) or value is None or isinstance(value, bool):
        return False
    match _kind_of_name(name):
        case "group":
            return not isinstance(value, int | float) and not (isinstance(value, dict) and "class" in value)
        case "auth":  # It is also the name of many a service, as in {"auth": "healthy"}.
            return _is_like_a_key(value) if isinstance(value, str) else _is_sequence(value)
        case "secret":  # In a JSON Schema, `password` names a dict that only describes it.
            return not isinstance(value, dict) or value.get("$") == "bytes"
        case "pass":  # It may also be a test's verdict.
            return isinstance(value, str) and len(value) >= _MIN_PASSWORD_CHARS and " " not in value
        case "token":  # A short one is more likely a word or a ticker.
            return isinstance(value, str) and len(value) >= _MIN_KEY_CHARS
    return False


def scrub(value: Any) -> Any:
    """A copy of JSON-like data, in the same shape. A string is scrubbed as text; any other object is left as it is."""
    if isinstance(value, str):
        return scrub_text(value)
    if isinstance(value, dict):
        return {scrub(name): _scrub_field(name, part) for name, part in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(scrub, value))
    return value


def scrub_text(text: str, limit: int | None = None) -> str:
    """Any text: a message, a URL, a command, a `repr`. Scrub before you shorten, or half a key may be left.

    Give `limit` if you will keep only so many characters of the result. The rest may then be left as it is.
    """
    if limit is not None and not _find(text[: limit + _LOOK_AHEAD_CHARS]):
        return text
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
    return [(name, REDACTED if is_secret_header(name, value) else scrub_text(value)) for name, value in headers]


def placeholders() -> dict[str, str]:
    """Each environment variable that holds a key, and the text that stands for its value in whatever is scrubbed."""
    keys = _environment.secrets()
    return {name: keys[value] for name, value in os.environ.items() if value in keys}


class KnownSecrets:
    """Credentials that were seen under a telling name, and may come again under none, as a token from a login does."""

    def __init__(self) -> None:
        self._secrets: set[str] = set()

    def learn(self, value: Any, is_all_secret: bool = False) -> None:
        """Notes what `scrub` would take out of JSON-like data, unless it is so short that it may be a word."""
        if isinstance(value, str):
            found = [value] if is_all_secret else [value[start:end] for start, end, _ in _find(value)]
            self._secrets |= {each for each in found if len(each) >= _MIN_KNOWN_CHARS}
        elif isinstance(value, dict):
            for name, part in value.items():
                self.learn(part, isinstance(part, str) and is_secret(name, part))
        elif isinstance(value, list | tuple):
            for part in value:
                self.learn(part)

    def scrub(self, value: Any) -> Any:
        """As `scrub`, and takes out the known credentials too."""
        return self.without_known(scrub(value)) if self._secrets else scrub(value)

    def without_known(self, value: Any) -> Any:
        if isinstance(value, str):
            for secret in sorted(filter(value.__contains__, self._secrets), key=len, reverse=True):
                value = value.replace(secret, REDACTED)
        elif isinstance(value, dict):
            return {name: self.without_known(part) for name, part in value.items()}
        elif type(value) in (list, tuple):
            return type(value)(map(self.without_known, value))
        return value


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
            self._keys = {key: _placeholder(name, key) for name, value in variables if (key := _key_in(name, value))}
            self._seen = seen
        return self._keys


_environment = _Environment()


def _key_in(name: str, value: str) -> str | None:
    """The key that a variable holds: all of its value, or the end of a webhook's URL."""
    is_named_so = bool(_KEY_VARIABLE.search(name.upper()) and not _PLACE_VARIABLE.search(name.upper()))
    if "HOOK" in name.upper() and "://" in value:
        is_named_so, value = True, value.partition("://")[2].partition("/")[2].rstrip("/").rpartition("/")[2]
    return value if is_named_so and len(value) >= _MIN_KEY_CHARS and not os.path.exists(value) else None


def _placeholder(name: str, value: str) -> str:
    return value if value.startswith(REDACTED) else f"{REDACTED}_{name}_VALUE"


@lru_cache(maxsize=4096)
def _kind_of_name(name: str) -> str | None:
    name = _WORD_BREAK.sub("_", name[-_MAX_NAME_CHARS:]).lower()
    if _SECRET_NAME.fullmatch(name):
        return "secret"
    if name.rpartition("_")[2] == "auth":
        return "auth"
    if name == "pass":
        return "pass"
    if _GROUP_NAME.fullmatch(name):
        return "group"
    return "token" if _TOKEN_NAME.fullmatch(name) and not _CURSOR_NAME.fullmatch(name) else None


def is_secret_header(name: str, value: str) -> bool:
    name = name.lower()
    return is_secret(name, value) or (name.endswith("-key") and "idempotency" not in name)


def _is_like_a_key(word: str) -> bool:
    """False for most words, numbers and names in code."""
    if len(word) >= _MIN_KEY_CHARS and "_" not in word:
        return True
    return any(map(str.isdigit, word)) and any(map(str.isalpha, word))


def _is_sequence(value: object) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, dict) and value.get("$") == "tuple")


def _scrub_field(name: object, value: Any) -> Any:
    if not is_secret(name, value):
        return scrub(value)
    return REDACTED if isinstance(value, int | float) else _blank(value)


def _blank(value: Any) -> Any:
    """Replaces each string. What `values.dump` has tagged, such as a date, must still load."""
    if isinstance(value, dict) and "$" in value:
        return value | {"is": _blank(value.get("is"))} if value["$"] in ("tuple", "bytes") else scrub(value)
    if isinstance(value, dict):
        return {name: _blank(part) for name, part in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_blank, value))
    return REDACTED if isinstance(value, str) and value else value


def _find(text: str) -> list[_Span]:
    """In order, and without overlaps."""
    spans: list[_Span] = []
    masked = text  # A replay has a placeholder for each key, and must get the same result. So hide the key's shape.
    if len(text) >= _MIN_KEY_CHARS:
        for key, placeholder in _environment.secrets().items():
            if key in text:
                spans += [(*match.span(), placeholder) for match in re.finditer(re.escape(key), text)]
                masked = masked.replace(key, "x".ljust(len(key), "0"))
    spans += _find_cached(masked) if len(text) <= _MAX_CACHED_CHARS else _find_by_pattern(masked)
    if len(spans) < 2:
        return spans
    merged: list[_Span] = []
    for start, end, replacement in sorted(spans, key=lambda span: (span[0], -span[1], len(span[2]))):
        if merged and start < merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]), merged[-1][2])
        else:
            merged.append((start, end, replacement))
    return merged


def _find_by_pattern(text: str) -> Sequence[_Span]:
    matches = [match for start in set(_STARTS.findall(text)) for match in _PATTERNS[start].finditer(text)]
    spans = [(*match.span(match.lastindex or 0), REDACTED) for match in matches]
    done = 0
    for end in _NAME_END.finditer(text.encode("ascii", "replace").lower()):  # Each character keeps its place.
        if end.start() < done:
            continue
        start = max(0, end.start() - _MAX_NAME_CHARS)
        start += len(text[start : end.start()].rstrip(_NAME_CHARS))
        if spoken := _SPOKEN.match(text, end.start()):
            spans.append((*spoken.span(1), REDACTED))
        elif (named := _NAME.match(text, start)) and (found := _secrets_after(named)):
            spans += found
            done = found[-1][1]
    return spans


_find_cached = lru_cache(maxsize=2048)(_find_by_pattern)
"""The runs of a batch show the same texts again and again."""


def _secrets_after(named: re.Match[str]) -> list[_Span]:
    """The value in `password=x`, `"api_key": "x"`, `auth=("ann", "x")`, `?key=x`, `Cookie: x` or `--token x`."""
    text, at, name = named.string, named.end(), named["name"] or named["flag"] or named["item"]
    before = text[named.start() - 1 : named.start()]
    if before == "\\":  # The name starts with the `n` of an escaped line break.
        name = name[1:]
    if name in ("PWD", "OLDPWD", "pwd") and text.startswith("/", at):  # The working folder.
        return []
    if name in _KEY_PARAMETERS and before in ("?", "&"):
        name = "token"
    if not _kind_of_name(name):
        return []
    if quoted := _QUOTED.match(text, at):
        return [(*quoted.span(2), REDACTED)] if is_secret(name, quoted[2]) else []
    if group := _BRACKETED.match(text, at):
        if not is_secret(name, {} if text[at] == "{" else []):
            return []
        strings = _QUOTED.finditer(text, at, group.end())
        return [(*each.span(2), REDACTED) for each in strings if not text.startswith(":", each.end())]
    bare = _BARE.match(text, at)
    if bare and named["quote"] and bare[1].isdecimal() and is_secret(name, 0):
        return [(*bare.span(1), named["quote"] + REDACTED + named["quote"])]
    if not (bare and is_secret(name, bare[1]) and _is_a_value(named, bare)):
        return []
    rest = _REST_OF_LINE.match(text, bare.end()) if name.lower().endswith("cookie") else None
    return [(bare.start(1), (rest or bare).end(), REDACTED)]


def _is_a_value(named: re.Match[str], bare: re.Match[str]) -> bool:
    """After `password` and without quotes may also come code, prose, or the rest of a name such as `password:reset`."""
    text, word = named.string, bare[1]
    if named["quote"] or named["sign"] == ":" or word in _NOT_VALUES or not any(map(str.isalnum, word)):
        return False
    if text.startswith(("(", "["), bare.end()) or word[0] in "$=":
        return False
    is_dotted_name = _DOTTED_NAME.fullmatch(word)
    has_scheme, has_digit = bare.start(1) > bare.start(), any(map(str.isdigit, word))
    if has_scheme or "=" in word or (has_digit and _is_like_a_key(word) and not is_dotted_name):
        return True
    if named["sign"] == "=":
        is_keyword_argument = (is_dotted_name or word.isidentifier()) and text.startswith((",", ")"), bare.end())
        return not is_keyword_argument
    # A setting in a YAML or INI file has a line to itself. Only in YAML may that be indented.
    indent = text[max(0, named.start() - _MAX_NAME_CHARS) : named.start()].rpartition("\n")[2]
    is_setting = not (indent if named["sign"] == " = " else indent.strip()) and text.startswith(
        ("\r", "\n"), bare.end()
    )
    return bool(named["flag"] or is_setting) and _kind_of_name(named["name"] or named["flag"]) == "secret"


def _replace(text: str, spans: Iterable[_Span], at: int, stop: int) -> str:
    """`text[at:stop]`, with the spans replaced. One that starts before `at` is only cut out."""
    parts, begin = [], at
    for start, end, replacement in spans:
        if start >= begin:
            parts += [text[at:start], replacement]
        at = max(at, end)
    return "".join(parts) + text[at:stop]
