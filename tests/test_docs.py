"""The manual's examples are run, each page in a folder of its own.

A block with a title is saved under that name. A `python` block is executed. In a `console` block each command is run,
and each line after it must be in its output; a line of `...` stands for what is left out.
"""

import re
import shutil
import subprocess
import sys

import pytest
from kit import ROOT

from relevo.agents.policy import RULES
from relevo.agents.tracing import EVENTS

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r'^```(\w+)(?: title="(.+)")?\n((?:.*\n)*?)```$', re.MULTILINE)
MODULES = {"pydantic_ai", "langchain", "langgraph", "claude_agent_sdk", "opentelemetry", "distributed"}


def squeezed(text):
    return " ".join(text.split())


def run_console(block, folder):
    for example in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
        command, *shown = example.replace("\\\n", "").splitlines()
        done = subprocess.run(
            command, shell=True, cwd=folder, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        status = re.search(r"# exit (\d+)$", command)
        assert done.returncode == (int(status[1]) if status else 0), f"{command}\n{done.stdout}"
        for line in shown:
            assert line.strip() == "..." or squeezed(line) in squeezed(done.stdout), f"{command}\n{done.stdout}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    blocks = BLOCK.findall(page.read_text())
    runnable = "".join(code for language, _, code in blocks if language in ("python", "console"))
    for module in sorted(MODULES & set(re.findall(r"\w+", runnable.replace("--otel", "opentelemetry")))):
        pytest.importorskip(module)
    shutil.copytree(ROOT / "scripts/briefing", tmp_path / "scripts/briefing")
    program = ""
    for language, title, code in blocks:
        if title:
            (tmp_path / title).write_text(code)
        elif language == "python":
            program += code
        elif language == "console":
            program += f"from test_docs import run_console; run_console({code!r}, '.')\n"
    start = f"import sys; sys.path += {[str(ROOT / 'tests'), str(ROOT / 'tests/support')]!r}\n"
    done = subprocess.run([sys.executable, "-c", start + program], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_table_of_rules_is_the_engines_own():
    table = "".join(f"| {rule.when} | `{rule.action}` | `{rule.code}` |\n" for rule in RULES)
    assert table in (ROOT / "docs/decisions.md").read_text(), table


def test_every_trace_event_is_in_the_manual():
    assert [event for event in EVENTS if f"`{event}`" not in (ROOT / "docs/traces.md").read_text()] == []
