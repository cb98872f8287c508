"""Another git branch, and work that a resume drops. `check` and the hook both warn of them."""

import pytest
from transcript_kit import Chat

MAIN, DETACHED = "ref: refs/heads/main\n", "3f" * 20 + "\n"


def warning(chat):
    said = "".join(chat.check().warnings)
    output = chat.hook()
    if not said:
        assert output is None
    else:
        assert said in output["systemMessage"] and said in output["hookSpecificOutput"]["additionalContext"]
    return said


@pytest.mark.parametrize(
    ("recorded", "head", "expected"),
    [
        ("fix/tax", MAIN, 'branch "fix/tax", and the folder now is on "main"'),
        ("fix/tax", "ref: refs/heads/fix/tax\n", ""),
        ("fix/tax", DETACHED, "detached HEAD"),
        ("HEAD", DETACHED, ""),
        ("", MAIN, ""),
        ("main", "ref: refs/heads/.invalid\n", ""),
        ("main", None, ""),
    ],
)
@pytest.mark.parametrize("is_worktree", [False, True])
def test_the_folders_branch_is_compared_with_the_last_one_recorded(tmp_path, recorded, head, expected, is_worktree):
    chat = Chat(tmp_path / "repo/shop", gitBranch="earlier" if recorded else "")
    chat.say("Done", gitBranch=recorded)
    if is_worktree:
        chat.put("../.git", "gitdir: ../store/worktrees/repo\n")
    if head:
        chat.put("../../store/worktrees/repo/HEAD" if is_worktree else "../.git/HEAD", head)
    said = warning(chat)
    assert expected in said and bool(said) == bool(expected)


@pytest.mark.parametrize(
    ("command", "output"),
    [("git checkout -b tax", "Switched to a new branch 'tax'"), ("git switch -q tax", ""), ("git branch -m tax", "")],
)
def test_the_agents_own_switch_counts_before_any_row_records_it(chat, command, output):
    chat.common["gitBranch"] = "main"
    chat.bash(command, output)
    chat.put(".git/HEAD", "ref: refs/heads/tax\n")
    assert not warning(chat)
    chat.put(".git/HEAD", MAIN if output else "ref: refs/heads/other\n")
    assert warning(chat)


def test_a_session_that_moved_into_a_worktree_is_compared_with_that(chat):
    chat.put(".git/HEAD", MAIN)
    chat.put("tree/.git", "gitdir: ../.git/worktrees/tree")
    chat.put(".git/worktrees/tree/HEAD", "ref: refs/heads/tax")
    chat.say("Done", gitBranch="tax", cwd=str(chat.project / "tree"))
    assert not warning(chat)


def test_a_prompt_that_is_linked_to_an_old_progress_record_drops_work(chat):
    start = chat.say("Starting")
    progress = chat.add("progress")
    chat.leaf = start
    chat.read("a.py", "one\n")
    chat.say("Found it")
    chat.leaf = progress
    chat.user("Go on")
    assert "leaves out 2 messages" in warning(chat)


def test_a_rewind_to_a_prompt_under_a_progress_record_is_no_loss(chat):
    chat.say("Starting")
    progress = chat.add("progress")
    for prompt in ("Try this", "No, try that"):
        chat.leaf = progress
        chat.user(prompt)
        chat.say("Tried")
    assert not warning(chat)
