"""The lifecycle engine inside a loop of your own: no coordinator, and no event loop."""

import tempfile
from pathlib import Path

import relevo


def investigate(session: relevo.Session, folder: Path, *, is_flaky: bool) -> None:
    """Stands for your agent. A real one would be given `session.history` and `session.summary.text`."""
    for name in ("auth", "pool", "queue"):
        if session.knows(name):
            continue
        if is_flaky and name == "queue":
            raise TimeoutError("the model did not answer")
        path = folder / f"{name}.conf"
        session.observe(path)
        session.confirm(name, path.read_text(), because=[f"file:{path}"])
        print(f"  read {path.name}")


def main(folder: Path) -> None:
    for name, text in {"auth": "ttl = 30", "pool": "size = 5", "queue": "depth = 100"}.items():
        (folder / f"{name}.conf").write_text(text)

    session = relevo.Session("debug", goal="Find why checkout fails", constraints=["Stay off production"])
    for attempt in (1, 2, 3):
        decision = session.decision()
        print(f"Attempt {attempt}: {decision.action} ({decision.reasons[0].code})")
        session = session.follow(decision)

        error = None
        try:
            investigate(session, folder, is_flaky=attempt == 1)
        except Exception as raised:
            error = raised
        outcome = session.outcome(error, expects=["auth", "pool", "queue"])
        print(f"  {outcome.status}, with {[claim.key for claim in outcome.confirmed]}")
        if outcome.error is None or not outcome.error.retryable:
            break
        (folder / "auth.conf").write_text("ttl = 900")  # Someone edits a file between attempts.

    print(session.summary.text)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
