"""The tools that every adapter gives a model, and the terms on which it wraps the agent's own."""

import ast
import subprocess
import sys

import pytest
from adapters.frameworks import confirm, ping, use
from kit import ROOT, keys, outcome

import relevo
from relevo import Task
from relevo.adapters._shared.context_tools import ContextTool
from relevo.adapters._shared.setup import AdapterSetup
from relevo.adapters._shared.tool_specs import ToolSpecs


def test_a_models_mistakes_go_back_to_it_and_it_can_mend_them(adapted):
    mistakes = {
        "did you mean 'service:db'": confirm("up", because=["service:dv"]),
        "no claim has the key 'nope'": use("relevo_refute", key="nope", why="It is false"),
        "equal to 1|maximum of 1|<=1": use("relevo_score", score=7),
        "required": use("relevo_confirm", key="up"),
    }
    agent = adapted.agent(
        *(use("ping"), *mistakes.values(), confirm("up", because=["service:db"])),
        tools=[ping],
        sources={"ping": "service:db"},
    )
    run = adapted.run([Task("t", agent, expects=["up"], max_attempts=1)])

    assert run.status == "complete"
    for number, texts in enumerate(mistakes, 2):
        before, after = agent.model.requests[number - 1 : number + 1]
        assert any(after.count(text) > before.count(text) for text in texts.split("|")), after[-600:]


def test_a_model_is_told_that_a_claim_on_a_refuted_premise_does_not_stand(in_process):
    refute = use("relevo_refute", key="a", why="no")
    agent = in_process.agent(confirm("a"), refute, confirm("b", because=["a"]))
    assert in_process.run([Task("t", agent)]).summary.confirmed == []
    assert "b does not stand" in agent.model.requests[-1]


def test_a_claim_with_an_empty_because_still_goes_stale(in_process):
    agent = in_process.agent(use("ping"), confirm("up", because=[]), tools=[ping], sources={"ping": "service:db"})
    run = in_process.run([Task("t", agent)], events=[{"after_round": 1, "change": "service:db"}])
    assert [item.key for item in run.summary.pending] == ["up"]


def test_the_prompt_has_the_constraints_the_keys_and_only_in_a_branch_the_request_for_a_score(in_process):
    alone, branch = in_process.agent(confirm("ttl")), in_process.agent()
    tasks = [Task("t", alone, expects=["ttl"]), Task("fix", alternatives=[Task("one", branch)])]
    in_process.run(tasks, constraints=["Never touch production"])

    assert "Never touch production" in alone.model.requests[0] and "these keys: ttl" in alone.model.requests[0]
    assert ["competing" in agent.model.requests[0] for agent in (alone, branch)] == [False, True]


def test_a_coordinator_reads_its_subtasks_findings_but_not_a_losing_branchs(in_process):
    winner, loser = in_process.agent(confirm("won"), use("relevo_score", score=1)), in_process.agent(confirm("lost"))

    async def compare(ctx):
        return await ctx.delegate([Task("fix", alternatives=[Task("a", loser), Task("b", winner)])])

    lead = in_process.agent(use("compare"), context_tools=[compare])
    in_process.run([Task("lead", lead)])
    assert "Fact won" in lead.model.requests[-1] and "Fact lost" not in lead.model.requests[-1]


def test_a_bug_in_a_context_tool_ends_the_attempt_with_the_findings_so_far(adapted):
    async def broken(ctx):
        raise KeyError("oops")

    agent = adapted.agent(confirm("a"), use("broken"), context_tools=[broken])
    result = outcome(adapted.run([Task("t", agent, max_attempts=1)]), "t")
    assert (keys(result.confirmed), result.error.kind) == ({"a"}, "crash")
    assert result.error.message.startswith("KeyError: 'oops'")


def test_a_misspelt_effect_is_refused_before_its_tool_can_run(adapted):
    tickets = []

    async def open_ticket():
        tickets.append(1)

    agent = adapted.agent(use("open_ticket"), tools=[open_ticket], effects=["open_tiket"])
    error = outcome(adapted.run([Task("t", agent, max_attempts=1)]), "t").error
    assert "did you mean 'open_ticket'" in error.message and not tickets


def test_a_named_effect_runs_once_though_the_model_rewords_it(adapted):
    refunds = []

    async def refund(order: int, note: str):
        refunds.append(order)

    turns = [use("refund", order=order, note=note) for order, note in [(1, "late"), (1, "it was late"), (2, "late")]]
    adapted.run([Task("t", adapted.agent(*turns, tools=[refund], effects={"refund": "refund:{order}"}))])
    assert refunds == [1, 2]


@pytest.mark.parametrize(
    ("mistake", "fix"),
    [
        (lambda: ToolSpecs(["read"], ()), "map each tool to what it reads"),
        (lambda: ToolSpecs(None, [ping]), "give the tool's name"),
        (lambda: ToolSpecs(None, {"pay": 1}), "give a template"),
        (lambda: ContextTool(lambda ctx: None), "async def name"),
        (lambda: ToolSpecs(None, ping), "give the tool's name"),
        (lambda: AdapterSetup(context_tools=ping), "give a list"),
        (lambda: AdapterSetup(prompt=["Work."]), "give the work as a string"),
        (lambda: ContextTool(ping), "async def name"),
    ],
)
def test_bad_terms_are_refused_with_the_fix(mistake, fix):
    with pytest.raises(relevo.InputError, match=fix):
        mistake()


def test_a_misspelt_argument_is_refused_and_not_handed_to_the_framework(in_process):
    with pytest.raises(relevo.InputError, match="did you mean 'effects'"):
        in_process.agent(tools=[ping], effect=["ping"])


def test_adapt_refuses_what_is_not_its_frameworks_agent(adapted):
    with pytest.raises(relevo.InputError, match=r"pass the|build it with"):
        adapted.adapter.adapt("Find the bug", "Work.")


@pytest.mark.parametrize(
    ("module", "package", "extra"),
    [
        ("claude", "claude_agent_sdk", "claude"),
        ("pydantic_ai", "pydantic_ai", "pydantic-ai"),
        ("langgraph", "langchain", "langgraph"),
        ("openai_agents", "agents", "openai-agents"),
    ],
)
def test_a_missing_extra_gives_one_line_with_the_install_command(module, package, extra, tmp_path):
    (tmp_path / "mine.py").write_text(f"import sys\nsys.modules[{package!r}] = None\nimport relevo.adapters.{module}\n")
    command = [sys.executable, "-m", "relevo", "run", "mine.py:tasks"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert f'pip install ".[{extra}]"' in done.stderr


def test_adapters_reach_into_no_context():
    nodes = [n for path in ROOT.glob("src/relevo/adapters/**/*.py") for n in ast.walk(ast.parse(path.read_text()))]
    reached = [n for n in nodes if isinstance(n, ast.Attribute) and ast.unparse(n.value).endswith("ctx")]
    assert reached and not [n.attr for n in reached if n.attr.startswith("_")]
