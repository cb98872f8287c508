"""A failure to inject, and its one-line form: TASK:KIND[@AT][,key=value]..."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, ConfigDict, Field, PositiveInt, field_validator, model_validator

from relevo.schemas.duration import Duration, parse_duration
from relevo.schemas.errors import InputError, unknown
from relevo.schemas.validation import Strict, explained

FailureKind = Literal[
    "hang",
    "timeout",
    "lost_reply",
    "slow",
    "crash",
    "rate_limit",
    "denied",
    "malformed",
    "overflow",
    "cancel",
    "silent",
]
"""The kinds that Relevo may choose by itself. Only the user knows which wrong result is plausible."""
PartialKind = Literal["truncated", "cut_stream", "broken_stream"]
"""The kinds that deliver part of a reply."""
FaultKind = Literal[FailureKind, PartialKind, "returns"]

_SPEC = re.compile(r"(?P<task>.+?):\s*(?P<kind>[\w-]+)\s*(?:@(?P<at>.+?))?(?P<options>(?:,\s*\w+\s*=[^,]*)*)")
_VALUE = re.compile(r",\s*value\s*=")
_OPTIONS = ("times", "attempt", "delay", "retry_after", "for")
_MAX_SPEC_CHARS = 1000


class Fault(Strict):
    """A failure that strikes one call of a task, once per attempt. In a program, an attempt is one request."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    task: str
    """A task's path, or a glob in which * also matches /."""
    kind: FaultKind
    at: Annotated[PositiveInt | str, Field(union_mode="left_to_right")] = 1
    """A tool's name, or N for the attempt's Nth call."""
    times: PositiveInt | Literal["always"] = 1
    """How many attempts it strikes."""
    attempt: PositiveInt = 1
    """The first attempt that it strikes."""
    delay: Duration = 60
    """How much longer a `slow` call takes."""
    retry_after: Duration | None = None
    outage: Literal["ever"] | Duration | None = Field(default=None, alias="for")
    """For how long it also strikes each repeat of that call."""
    value: str | None = None
    """What a `returns` call gives, as JSON text."""

    @field_validator("value", mode="before")
    @classmethod
    def _as_json(cls, value: object) -> str | None:
        """One spelling for each value, on one line. Data that is not text is taken as it is."""
        if value is None:
            return None
        try:
            data = json.loads(value) if isinstance(value, str) else value
            return json.dumps(data, separators=(",", ":"), allow_nan=False)
        except (TypeError, ValueError, RecursionError) as error:
            raise InputError(f"it is not JSON ({error}); put text in double quotes, and `value` last") from None

    @model_validator(mode="after")
    def _only_returns_has_a_value(self) -> Self:
        if self.kind == "returns" and self.value is None:
            raise InputError('`returns` needs a value in JSON; add one, such as value=[], value="ok" or value=null')
        if self.kind != "returns" and self.value is not None:
            raise InputError(f"`{self.kind}` takes no value; leave it out, or use the kind `returns`")
        return self

    @model_validator(mode="after")
    def _counts_from_one(self) -> Self:
        if isinstance(self.at, str) and re.fullmatch(r"-?\d+|.*,.*", self.at):
            raise InputError(f"{self.at!r} is no call; write a number from 1 or a tool's name, then any ,key=value")
        return self

    @field_validator("outage", mode="before")
    @classmethod
    def _ever_or_a_duration(cls, value: object) -> object:
        try:
            return value if value in ("ever", None) else parse_duration(value)
        except InputError:
            raise InputError(f"{repr(value)[:60]} is not how long an outage lasts; write for=5m or for=ever") from None

    @classmethod
    def parse(cls, spec: str) -> Self:
        """The fault that a one-line form describes."""
        try:
            with explained(cls):
                return cls(**_fields(spec))
        except InputError as error:
            raise InputError(f"in fault {spec[:200]!r}, {error}") from None

    def __str__(self) -> str:
        options = self.model_dump(include={*_OPTIONS, "outage"}, exclude_defaults=True)
        suffixes = [f",{key}={str(value).removesuffix('.0')}" for key, value in options.items()]
        if self.value is not None:
            suffixes.append(f",value={self.value}")
        return f"{self.task}:{self.kind}@{self.at}" + "".join(suffixes)


def parse_faults(specs: Iterable[str | Fault]) -> tuple[Fault, ...]:
    """The faults that a user has given as `faults=`. One may stand alone."""
    if isinstance(specs, str | Fault) or not isinstance(specs, Iterable):
        specs = [specs]
    faults = []
    for spec in specs:
        if not isinstance(spec, str | Fault):
            raise InputError(f'`faults` has a {type(spec).__name__}; give a list of text, such as ["logs:hang@3"]')
        faults.append(Fault.parse(spec) if isinstance(spec, str) else spec)
    return tuple(faults)


def _fields(spec: str) -> dict[str, Any]:
    spec, *rest = _VALUE.split(spec, maxsplit=1)
    match = _SPEC.fullmatch(spec.strip()) if len(spec) <= _MAX_SPEC_CHARS else None
    if match is None:
        raise InputError("the form is TASK:KIND[@AT][,key=value], such as logs:hang@3")
    if match["kind"] not in get_args(FaultKind):
        raise InputError(unknown("kind", match["kind"], get_args(FaultKind)))
    fields = {"task": match["task"].strip(), "kind": match["kind"], "at": (match["at"] or "1").strip()}
    for option in match["options"].split(",")[1:]:
        key, value = map(str.strip, option.split("=", 1))
        if key not in _OPTIONS:
            raise InputError(unknown("option", key, (*_OPTIONS, "value")))
        fields[key] = value
    if rest:
        fields["value"] = rest[0]
    return fields


def _from_scenario(fault: object) -> object:
    if isinstance(fault, str):
        return Fault.parse(fault)
    if isinstance(fault, Mapping) and not isinstance(fault.get("value", ""), str):
        # A scenario file's scalars are all read as text, so [1] would become ["1"].
        raise InputError("a fault's value is JSON text; put it in quotes, as in value: '[1, 2]' or value: 'null'")
    return fault


FaultSpec = Annotated[Fault, BeforeValidator(_from_scenario, json_schema_input_type=str | Fault)]
