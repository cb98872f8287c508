"""The user's own checks: functions of a run that assert, or return whether all is well."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from relevo.agents.user_code import describe, load_object, origin, signature_of
from relevo.schemas.errors import InputError
from relevo.schemas.run import Violation

Check = Callable[[Any], bool | None]
"""It takes a `Run`, or for a program a `ProgramRun`."""

_FORM = "write a plain function that takes a Run, and asserts or returns True or False"


def load_checks(given: Iterable[str | Check]) -> dict[str, Check]:
    """Returns the checks by name. A lambda, or a second check of one name, is named by its number."""
    checks: dict[str, Check] = {}
    for each in given:
        for check in _resolve_checks(each):
            name = getattr(check, "__name__", "")
            if not name.isidentifier() or name in checks:
                name = f"check_{len(checks) + 1}"
            checks[name] = check
    return checks


def _resolve_checks(given: str | Check) -> Sequence[Check]:
    """`file.py:name` may name one check or a list of them."""
    if isinstance(given, str):
        if ".py" not in given.lower():
            raise InputError(f"check {given!r}: name it as file.py:name")
        found, label = load_object(given), given
    else:
        found, label = given, repr(given)[:80]
    checks = found if isinstance(found, list | tuple) else [found]
    if not all(map(_takes_a_run, checks)):
        raise InputError(f"{label} is not a check; {_FORM}")
    return checks


def failed_checks(checks: dict[str, Check], run: object, misuse: tuple[type, ...] = ()) -> Iterator[Violation]:
    """`misuse` are the exceptions which mean that a check is written wrongly."""
    for name, check in checks.items():
        try:
            answer = check(run)
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # What pytest.fail raises is no Exception.
            place = origin(error)
            words = describe(error).removeprefix("AssertionError: ").replace("AssertionError", "an assertion failed")
            if isinstance(error, misuse):
                fields = ", ".join(getattr(type(run), "model_fields", ()))
                raise InputError(f"the check {name} raised {words}; use the run's attributes: {fields}") from None
            yield Violation(invariant=name, detail=words + (f" ({place})" if place else ""))
            continue
        if answer is False:
            yield Violation(invariant=name, detail="the check returned False")
        elif answer is not None and answer is not True:
            raise InputError(f"the check {name} returned {repr(answer)[:80]}; {_FORM}")


def _takes_a_run(check: Check) -> bool:
    try:
        signature_of(check).bind(None)
    except (TypeError, ValueError):
        return False
    return not inspect.iscoroutinefunction(check)
