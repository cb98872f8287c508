"""The user's own checks: functions of a `Run` that assert, or return whether all is well."""

import inspect
from collections.abc import Callable, Iterable, Iterator

from relevo.agents.user_code import describe, load_object, origin
from relevo.schemas.errors import InputError
from relevo.schemas.run import Run, Violation

Check = Callable[[Run], bool | None]

_FORM = "write a plain function that takes a Run, and asserts or returns True or False"


def load_checks(given: Iterable[str | Check]) -> dict[str, Check]:
    """Checks by name. `file.py:name` may name one or a list of them."""
    checks: dict[str, Check] = {}
    for each in given:
        if isinstance(each, str) and ".py" not in each.lower():
            raise InputError(f"check {each!r}: name it as file.py:name")
        found = load_object(each) if isinstance(each, str) else each
        for check in found if isinstance(found, list | tuple) else [found]:
            if not _takes_a_run(check):
                raise InputError(f"{each if isinstance(each, str) else repr(each)[:80]} is not a check; {_FORM}")
            name = getattr(check, "__name__", "")
            checks[name if name.isidentifier() and name not in checks else f"check_{len(checks) + 1}"] = check
    return checks


def failed_checks(checks: dict[str, Check], run: Run) -> Iterator[Violation]:
    for name, check in checks.items():
        try:
            answer = check(run)
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # What pytest.fail raises is no Exception.
            place = origin(error)
            words = describe(error).removeprefix("AssertionError: ").replace("AssertionError", "an assertion failed")
            yield Violation(invariant=name, detail=words + (f" ({place})" if place else ""))
            continue
        if answer is False:
            yield Violation(invariant=name, detail="the check returned False")
        elif answer is not None and answer is not True:
            raise InputError(f"the check {name} returned {repr(answer)[:80]}; {_FORM}")


def _takes_a_run(check: Check) -> bool:
    try:
        inspect.signature(check).bind(None)
    except (TypeError, ValueError):
        return False
    return not inspect.iscoroutinefunction(check)
