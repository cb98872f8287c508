"""Reads, searches, removals and moves that go through the shell. The tests run the commands, and Relevo only parses."""

import subprocess

import pytest

A = "".join(f"{'  ' * (n % 2)}alpha {n}\n" if n % 6 else "\n" for n in range(1, 21))
B = "beta 1\nat 10:30:00 beta 2\nbeta 3\n"
NOT_VERIFIED = ["the output of 1 shell command"]


def run(chat, command):
    """Records a command as the CLI does: errors are mixed in, and the output is trimmed."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "stdin": subprocess.DEVNULL, "errors": "replace"}
    done = subprocess.run(["bash", "-c", command], cwd=chat.project, **options)
    output = done.stdout.lstrip("\n").rstrip()
    if done.returncode:
        chat.call("Bash", f"Exit code {done.returncode}\n{output}", failed=True, command=command)
    else:
        chat.bash(command, output)


@pytest.fixture
def shop(chat):
    chat.put("a.py", A)
    chat.put("sub/b-1-c.py", B)
    return chat


@pytest.mark.parametrize(
    ("command", "seen", "unseen"),
    [
        ("sed -n '3,7p' a.py", 7, 8),
        ("sed -n 6,+3p a.py", 9, 10),
        ("head a.py", 10, 11),
        ("head -3 a.py", 3, 4),
        ("head a.py -n3", 1, 4),
        ("head --lines=3 < a.py", 2, 4),
        ("tail -n 2 a.py", 19, 17),
        ("tail -n +16 a.py | head -2", 16, 19),
        ("cat a.py 2>/dev/null | head -n 9 | tail -2", 8, 7),
        ("cat -n a.py | sed -n '4,6p'", 5, 7),
        ("nl -ba a.py", 20, None),
        ("cd sub && cat ../a.py # all of it", 20, None),
        ("grep -n 'alpha 3$' a.py", 3, 4),
        ("grep -A1 -e 'alpha 3' a.py", 4, 5),
        ("grep -rn -C1 'alpha 3' .", 2, 5),
        ("grep -r 'alpha 3' --include='*.py'", 3, 4),
        ("grep -rn 'alpha 1' a.py | grep -v 11 | head -3", 10, 11),
        ("cat a.py | grep -n 'alpha 7'", 7, 8),
    ],
)
def test_the_lines_that_a_command_printed_are_compared(shop, command, seen, unseen):
    run(shop, command)
    check = shop.check()
    assert (check.changed, "a.py" in check.unchanged, check.not_verified) == ([], True, [])
    if unseen:
        shop.put("a.py", "first\n" + A.replace(f"alpha {unseen}\n", "other\n"))
        assert shop.check().changed == []
    for form in ("alpha {}0\n", "# alpha {}\n"):
        shop.put("a.py", A.replace(f"alpha {seen}\n", form.format(seen)))
        assert shop.check().changed == ["a.py"]


@pytest.mark.parametrize(
    "command",
    [
        "sed -n '1,2p;9,10p' a.py",
        "sed -n '/alpha 3/,/alpha 5/p' a.py",
        "sed -n 4,8p a.py | cat -n",
        "awk 'NR>=3 && NR<=5' a.py",
        "head -c 25 a.py",
        "head -3 a.py sub/*.py",
        "ls; echo ---; head -3 a.py",
        "cat a.py sub/b-1-c.py",
        "head -2 a.py; cat sub/b-1-c.py",
        "head -9 sub/b-1-c.py; head -2 a.py",
        "pwd && head -2 a.py",
        "cat nope | head",
        "cat nope 2>/dev/null || echo none",
        "cd nope; head -2 a.py",
        "head -2 a.py; echo 'alpha 2'; cat a.py",
        "sed 's/a/b/' a.py",
        "sed -n '1,2s/a/b/p' a.py",
        "head a.py | cut -c1-3",
        "head a.py > copy",
        "cat -A a.py",
        "grep -no alpha a.py",
        "grep -c alpha a.py",
        "grep -rh a .",
        "grep -r -C1 beta sub",
        "for f in a.py; do head $f; done",
        "cat <<EOF\nhead a.py\nEOF",
    ],
)
def test_output_that_cannot_be_attributed_is_not_compared(shop, command):
    run(shop, command)
    check = shop.check()
    assert (check.changed, check.unchanged, check.not_verified[:1]) == ([], [], NOT_VERIFIED)


def test_a_glob_that_was_shown_is_named(shop):
    run(shop, "head -1 a.py sub/*.py")
    assert [line.partition(":")[0] for line in shop.check().not_verified[1:]] == ["a.py", "sub/*.py"]


def test_a_part_of_the_agents_own_log_is_not_compared(shop):
    run(shop, "ls > out.log")
    run(shop, "tail -1 out.log")
    run(shop, "pwd > out.log")
    assert shop.check().changed == []


def test_a_call_made_along_with_a_cd_has_no_known_folder(shop):
    calls = [shop.start("Bash", command=command) for command in ("cd sub", "head -1 b-1-c.py")]
    shop.result(calls[0])
    shop.result(calls[1], "beta 1")
    assert shop.check().changed == []


@pytest.mark.parametrize(
    ("arguments", "content", "compared"),
    [
        ({"path": "a.py", "-C": 1}, "2-alpha 2\n3:  alpha 3\n--\n7:[Omitted long matching line]", ["a.py"]),
        ({"path": "a.py", "-n": False}, "  alpha 3", ["a.py"]),
        ({"path": "a.py"}, "  alpha 3", ["a.py"]),
        ({}, "a.py:3:  alpha 3", ["a.py"]),
        ({"path": "sub"}, "sub/b-1-c.py:2:at 10:30:00 beta 2", ["sub/b-1-c.py"]),
        ({"-B": 1}, "a.py-3-  alpha 3\na.py:4:alpha 4", ["a.py"]),
        ({"-A": 1}, "sub/b-1-c.py:1:beta 1\nsub/b-1-c.py-2-at 10:30:00 beta 2", []),
        ({"-B": 1, "head_limit": 1}, "sub/b-1-c.py-2-at 10:30:00 beta 2", []),
        ({"path": "a.py", "-o": True}, "3:alpha", []),
        ({"output_mode": "count"}, "a.py:17", []),
        ({"path": "a.py"}, "<persisted-output>\n1:  alp", []),
    ],
)
def test_the_lines_that_grep_showed_are_compared(shop, arguments, content, compared):
    shop.call("Grep", content, {"content": content}, **{"output_mode": "content", "pattern": "a"} | arguments)
    check = shop.check()
    assert (check.changed, check.unchanged) == ([], compared)
    shop.put("a.py", A.replace("alpha 3", "alpha 33"))
    shop.put("sub/b-1-c.py", B.replace("beta 2", "beta 22"))
    assert shop.check().changed == compared


@pytest.fixture
def known(chat):
    for name in ("a.py", "my notes.txt", "sub/b.py", "sub/.c.py"):
        chat.read(name, f"{name}\n")
    return chat


@pytest.mark.parametrize(
    ("command", "left", "doubted"),
    [
        ("rm a.py 'my notes.txt'", "sub/.c.py sub/b.py", 0),
        ("rm -f -- *.txt sub/*.py", "a.py sub/.c.py", 0),
        ("cd sub && rm -r ../my\\ notes.txt ../sub/", "a.py", 0),
        ("git init -q && git add . && git rm -rqf sub '*.txt'", "a.py", 0),
        ("rm -rf sub my* && false", "a.py", 3),
        ("rm -r nope sub my*", "a.py", 3),
        ("cat > x <<'EOF'\nit's (\nEOF\nif true; then rm -r sub my*; fi", "a.py", 3),
        ("mv 'my notes.txt' n; mv sub lib", "a.py", 3),
        ("mv a.py a.bak; mv a.bak a.py; rm my*", "a.py sub/.c.py sub/b.py", 0),
    ],
)
def test_what_the_agent_removed_is_no_alarm_and_what_it_may_have_is_not_verified(known, command, left, doubted):
    run(known, command)
    check = known.check()
    assert (check.changed, check.unchanged) == ([], left.split())
    assert sum("may have moved or removed" in line for line in check.not_verified) == doubted
    for name in left.split():
        known.put(name, "other\n")
    assert known.check().changed == left.split()


@pytest.mark.parametrize(
    "command",
    ["echo rm a.py", "rm -f '*.py'", "cd sub; rm -f a.py", "git rm --cached a.py"],
)
def test_a_command_that_did_not_remove_a_file_does_not_excuse_its_loss(known, command):
    run(known, command)
    assert known.check().changed == []
    (known.project / "a.py").unlink()
    assert known.check().changed == ["a.py"]


def test_a_removed_file_that_comes_back_is_not_verified_or_has_changed(known):
    run(known, "rm a.py")
    known.put("a.py", "a.py\n")
    assert known.check().not_verified == ["a.py: the agent removed it, and it is back"]
    known.put("a.py", "other\n")
    assert known.check().changed == ["a.py"]


def test_a_moved_file_is_followed_through_later_edits(known):
    run(known, "mkdir d; mv a.py d")
    known.edit("d/a.py", "a.py", "edited")
    assert known.check().changed == []
    (known.project / "d/a.py").unlink()
    assert known.check().changed == ["d/a.py"]


@pytest.mark.parametrize("again", ["&& cat a.py", "&& grep -n omega a.py", "; sed -n 1,5p a.py"])
def test_a_read_after_an_edit_in_the_same_call_is_a_reread(shop, again):
    shop.read("a.py", A)
    run(shop, f"sed -i.bak 's/alpha 3/omega 3/' a.py {again}")
    assert shop.check().unchanged == ["a.py"]
    run(shop, "cat a.py && sed -i.bak s/omega/psi/ a.py")
    assert shop.check().changed == ["a.py"]


@pytest.mark.parametrize(
    ("command", "is_compared"),
    [
        ("cat a.py 2>/dev/null || echo none", False),
        ("head -3 a.py || true", True),
        ("cat > a.py <<'EOF'\nit's $1\nEOF", True),
        ("cat <<EOF > a.py\none\nEOF\ncat > b.py <<EOF\ntwo\nEOF", True),
        ("cat > a.py <<EOF\n$PWD\nEOF", False),
        ("cat >> a.py <<'EOF'\none\nEOF", False),
        ("echo one > a.py", False),
        ("ls && cat a.py", False),
        ("cat a.py; false", False),
        ("cat sub/b-1-c.py a.py | cut -c1-9", False),
    ],
)
def test_a_file_that_a_command_showed_or_wrote_is_compared_or_else_named(shop, command, is_compared):
    run(shop, command)
    assert shop.check().changed == []
    shop.put("a.py", "other\n")
    check = shop.check()
    is_named = any(line.startswith("a.py: ") for line in check.not_verified)
    assert (check.changed == ["a.py"], is_named) == (is_compared, not is_compared)


def test_a_file_that_was_certainly_shown_must_still_be_there(shop):
    run(shop, "ls && cat a.py")
    (shop.project / "a.py").unlink()
    assert shop.check().changed == ["a.py"]


@pytest.mark.parametrize("search", ["grep -n stop t.py", "grep stop t.py"])
def test_each_of_two_equal_lines_is_compared(shop, search):
    shop.put("t.py", "a\nstop\nb\nstop\nc\nstop\n")
    run(shop, search)
    shop.edit("t.py", "a\nstop", "a\ngo")
    assert shop.check().changed == []
    shop.put("t.py", "a\ngo\nb\nhalt\nc\nstop\n")
    assert shop.check().changed == ["t.py"]


@pytest.mark.parametrize(("again", "is_changed"), [("head -3 t.py", False), ("grep -n OTHER t.py", True)])
def test_a_deleted_match_is_not_verified_after_a_read_of_its_place(shop, again, is_changed):
    shop.put("t.py", "a\nb\nRETRIES = 3\nc\nd\n")
    for command in ("grep -n RETRIES t.py", "sed -i.bak /RETRIES/d t.py", again):
        run(shop, command)
    check = shop.check()
    assert (bool(check.changed), check.unchanged) == (is_changed, [])
