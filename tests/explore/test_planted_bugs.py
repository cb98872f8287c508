"""Exploration finds each bug in the catalogue, and each of some bugs planted in the coordinator."""

import shlex
from pathlib import Path

import pytest
from kit import step, task

import relevo
from relevo.agents.session import outcomes
from relevo.agents.state import TaskState

CATALOGUE = Path(__file__).with_name("planted_bugs.py")
RUNS = 150

AGENTS = [
    ("swallows_cancellation", "terminates"),
    ("has_no_deadline", "terminates"),
    ("leaks_a_heartbeat", "no_orphans"),
    ("keeps_a_lock_after_an_error", "recovers"),
    ("keeps_a_lock_in_its_fallback", "recovers"),
    ("takes_a_timeout_for_a_refusal", "recovers"),
    ("counts_on_its_history", "recovers"),
]
AGENTS_AND_CHECKS = [
    ("forgets_to_mark_an_effect", "charged_at_most_once"),
    ("keys_an_effect_by_attempt", "charged_at_most_once"),
    ("races_its_sibling", "charged_at_most_once"),
    ("redoes_confirmed_work", "nothing_redone"),
    ("drops_a_childs_findings", "report_has_every_finding"),
    ("leaks_a_fork", "branches_keep_to_themselves"),
]
POLICIES = [
    ("blind_to_refutations", "no_poisoned_context"),
    ("forks_to_escape_poison", "no_poisoned_context"),
    ("breaks_on_a_large_context", "raises"),
]


def caught(target, invariant, **options):
    found = relevo.explore(target, runs=RUNS, fakes=True, **options)
    assert found.runs <= 1000
    assert {failure.invariant for failure in found.failures} == {invariant}
    assert all(1 <= len(failure.cause) <= 2 and failure.repeatable for failure in found.failures), str(found)
    return found.failures


def assert_replayed(cli, failures):
    for failure in failures:
        again = cli(*shlex.split(failure.replay)[1:])
        assert again.exit_code == 1
        assert " ".join(f"{failure.invariant}: {failure.detail}".split()) in " ".join(again.stdout.split())


@pytest.mark.parametrize(("agent", "invariant"), AGENTS)
def test_a_broken_agent_is_caught_with_no_check_of_the_users(cli, agent, invariant):
    assert_replayed(cli, caught(f"{CATALOGUE}:{agent}", invariant))


@pytest.mark.parametrize(("agent", "check"), AGENTS_AND_CHECKS)
def test_a_broken_agent_is_caught_by_its_users_check(cli, agent, check):
    assert_replayed(cli, caught(f"{CATALOGUE}:{agent}", check, checks=f"{CATALOGUE}:{check}"))


@pytest.mark.parametrize(("policy", "invariant"), POLICIES)
def test_a_broken_policy_is_caught(cli, policy, invariant):
    assert_replayed(cli, caught("valid-pause", invariant, policy=f"{CATALOGUE}:{policy}"))


def test_a_bug_in_a_fallback_is_reached_through_the_fault_that_brings_the_fallback_out():
    [failure] = caught(f"{CATALOGUE}:keeps_a_lock_in_its_fallback", "recovers")
    assert sorted(fault.partition("@")[2] for fault in failure.faults) == ["primary", "replica"]


def test_a_race_needs_no_fault_but_shuffled_ties():
    check = "charged_at_most_once"
    failures = caught(f"{CATALOGUE}:races_its_sibling", check, checks=f"{CATALOGUE}:{check}")
    assert ["shuffled ties"] in [failure.cause for failure in failures]


def test_a_coordinator_that_drops_an_unfinished_childs_findings_is_caught(monkeypatch):
    def subtree(root, **options):
        return [member for member in whole_subtree(root, **options) if member is root or member.is_complete]

    whole_subtree = TaskState.subtree
    monkeypatch.setattr(TaskState, "subtree", subtree)
    caught({"tasks": [task("lead", subtasks=[task("db", "locks", "table")])]}, "nothing_lost")


def test_a_coordinator_that_leaks_a_failed_fork_is_caught(monkeypatch):
    def hand_up(lifecycle, parent, children):
        state = lifecycle.state
        claims = [claim for child in children if child.outcome.error for claim in state.tasks.valid_claims(child)]
        lifecycle.add_to_context(state.sessions.by_record[parent.session], claims)

    monkeypatch.setattr("relevo.agents.runtime.coordinator.hand_up", hand_up)
    caught({"tasks": [task("fix", alternatives=[task("a", "x", "y"), task("b", "z")])]}, "forks_isolated")


def test_a_coordinator_that_takes_a_timeout_to_mean_that_nothing_happened_is_caught(monkeypatch):
    monkeypatch.setattr("relevo.agents.state.effects.NEVER_RAN", ("rate_limit", "denied", "timeout"))
    caught({"tasks": [task("pay", step("charged", effect=True))]}, "effects_once")


def test_a_coordinator_that_never_retries_a_rate_limit_is_caught(monkeypatch):
    monkeypatch.setattr(outcomes, "_PERMANENT", (*outcomes._PERMANENT, "rate_limit"))
    caught({"tasks": [task("fetch", "page")]}, "recovers")
