"""The same morning under the engine and under always-resume, side by side."""

import relevo

runs = [relevo.simulate("lost-morning", policy=policy) for policy in ("default", "always-resume")]

rows = {
    "The next morning (simulated)": lambda run: run.policy,
    "  decision": lambda run: run.rounds[1].decisions[0].action,
    "  minutes of work": lambda run: f"{(run.metrics.seconds - run.rounds[1].t) / 60:.0f}",
    "  calls on a refuted premise": lambda run: run.metrics.wasted_calls,
    "  broken invariants": lambda run: ", ".join(v.invariant for v in run.violations) or "none",
}
for label, read in rows.items():
    print(f"{label:<31}" + "".join(f"{read(run)!s:<17}" for run in runs).rstrip())
