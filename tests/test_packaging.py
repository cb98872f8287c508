"""What users install: a wheel built from the sdist, or the repository by its URL."""

import os
import shutil
import subprocess
import sys

import pytest
from kit import ROOT

FOLDERS = {"src/relevo": "relevo", "agents": "relevo/agents", "schemas": "relevo/schemas", "sim": "relevo/sim"}
PROGRAM = """
import agents, relevo, relevo.agents.policy.rules as engine
print(agents.OWNER, relevo.simulate("lost-morning").status, engine.__file__)
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("route", ["sdist", "git"])
def test_an_install_has_every_file_and_runs_beside_a_users_own_agents(route, tmp_path):
    source, site, home = tmp_path / "source", tmp_path / "site", tmp_path / "project"
    shutil.copytree(
        ROOT, source, symlinks=True, ignore=shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build")
    )
    if route == "sdist":
        run(sys.executable, "-m", "build", "--no-isolation", cwd=source)
        package = next(source.glob("dist/*.whl"))
    else:
        if not shutil.which("git"):
            pytest.skip("git is not installed")
        run(
            "git init -q && git add . && git -c user.name=t -c user.email=t@example.com commit -qm all",
            shell=True,
            cwd=source,
        )
        package = f"git+{source.as_uri()}"
    run(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-index",
        "--no-deps",
        "--no-build-isolation",
        "--target",
        site,
        package,
    )

    for folder, installed in FOLDERS.items():
        for parent, _, files in os.walk(ROOT / folder):
            place = site / installed / os.path.relpath(parent, ROOT / folder)
            assert [name for name in files if not name.endswith(".pyc") and not (place / name).exists()] == []
    (home / "agents").mkdir(parents=True)
    (home / "agents/__init__.py").write_text("OWNER = 'mine'")
    shown = run(sys.executable, "-c", PROGRAM, cwd=home, env={"PYTHONPATH": str(site)})
    assert shown.startswith(f"mine complete {site}")
