"""A sandbox whose program a test can rewrite between runs, so that one warm process serves many tests."""

import textwrap
from pathlib import Path

from relevo.sim.program import Program, Sandbox


def hook(trial):
    return lambda: trial


class Rewritable(Sandbox):
    def __init__(self, folder, **options):
        self.folder = folder
        env = {"PYTHONPATH": str(Path(__file__).parent)} | options.pop("env", {})
        super().__init__(Program(str(folder / "app.py"), str(folder), env=env, **options), hook)

    def __call__(self, source, **options):
        (self.folder / "app.py").write_text(textwrap.dedent(source).lstrip("\n"))
        return self.run("trial", **options)

    def prints(self, source):
        done = self(source)
        assert (done.ended, done.exit, done.stderr) == ("exited", 0, ""), done
        return done.stdout.strip()
