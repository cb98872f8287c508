"""A false alarm is as much a fault as a miss."""

import base64
import json
import os

import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from transcript_kit import Chat, read_details

from relevo.claude_code.staleness import compare, file_view

TEN = "".join(f"line {n}\n" for n in range(10))


@pytest.mark.parametrize(
    ("saved", "shown"),
    [
        (b"a\r\nb\r\n", "a\nb\n"),
        (b"a\r\r\nb\r", "a\r\nb"),
        (b"\xef\xbb\xbfa\n", "a\n"),
        (b"a\n", "\ufeffa\r\n"),
        (b"caf\xe9\n", "caf\ufffd\n"),
        (b"", ""),
    ],
)
def test_only_a_change_of_text_is_a_change(chat, saved, shown):
    chat.read("a.txt", shown)
    chat.put("a.txt", saved)
    assert chat.check().unchanged == ["a.txt"]
    chat.put("a.txt", saved + b"x")
    assert chat.check().changed == ["a.txt"]


def test_a_file_that_is_not_utf8_is_not_verified(chat):
    chat.read("a.txt", "one\n")
    chat.put("a.txt", "one\n".encode("utf-16"))
    assert (chat.check().changed, chat.check().not_verified) == ([], ["a.txt: it is not in UTF-8"])


@pytest.mark.parametrize(
    ("first", "lines", "now", "is_changed"),
    [
        (3, 2, "new\n" + TEN, False),
        (3, 2, TEN.replace("line 9", "nine"), False),
        (3, 2, "line 2\nline 3", False),
        (9, 50, TEN + "more\n", False),
        (50, 5, "anything", False),
        (3, 2, TEN.replace("line 3", "line 33"), True),
        (3, 2, TEN.replace("line 2", "# line 2"), True),
        (1, 50, TEN + "more\n", True),
    ],
)
def test_a_slice_must_still_appear_as_whole_lines_anywhere(chat, first, lines, now, is_changed):
    chat.read("a.py", TEN, first, lines)
    chat.put("a.py", now)
    assert bool(chat.check().changed) == is_changed


def test_slices_accumulate_until_a_full_read_replaces_them(chat):
    chat.read("a.py", TEN, 1, 2)
    chat.read("a.py", TEN.replace("line 0", "zero"), 6, 2)
    assert chat.check().changed == ["a.py"]
    chat.read("a.py", "all new\n")
    assert chat.check().changed == []


@pytest.mark.parametrize("notes_original", [True, False])
@pytest.mark.parametrize(("line", "is_changed"), [("line 2", True), ("seven", True), ("line 9", False)])
def test_an_edit_outside_a_slice_adds_only_itself_to_what_is_known(chat, notes_original, line, is_changed):
    chat.read("a.py", TEN, 3, 2)
    chat.edit("a.py", "line 7\n", "seven\n", notes_original=notes_original)
    chat.put(
        "a.py", (chat.project / "a.py").read_text().replace(line, f"# {line[:-1]}" if line == "seven" else f"#{line}")
    )
    assert bool(chat.check().changed) == is_changed


EDITS = st.tuples(st.integers(0, 99), st.integers(1, 12), st.text("xy\n\t", max_size=4), st.booleans(), st.booleans())


@settings(max_examples=100)
@given(
    st.text("abcd \n\n", min_size=5, max_size=30),
    st.lists(st.tuples(st.integers(1, 6), st.none() | st.integers(1, 3)), min_size=1, max_size=3),
    st.lists(EDITS, min_size=1, max_size=4),
)
@example("ab\ncd\nd\n", [(2, 1)], [(1, 1, "", False, False)])
def test_the_agents_own_edits_never_raise_an_alarm(tmp_path, text, reads, edits):
    chat = Chat(tmp_path / "shop")
    for first, lines in reads:
        chat.read("a.py", text, first, lines)
    for start, length, new, everywhere, notes_original in edits:
        assume(text)
        old = text[start % len(text) :][:length]
        # Without the original, nothing tells which of many places a deletion took.
        lines = text if notes_original else f"\n{text}\n"
        is_unique = lines.find(old) == lines.rfind(old)
        if is_unique or (everywhere and "\n" not in old and (new or notes_original)):
            chat.edit("a.py", old, new, everywhere, notes_original)
            text = (chat.project / "a.py").read_text()
    assert chat.check().changed == []


@pytest.mark.parametrize("notes_original", [True, False])
def test_a_change_after_the_agents_edits_is_caught(chat, notes_original):
    chat.read("a.py", TEN)
    chat.edit("a.py", "line", "\trow", everywhere=True, notes_original=notes_original)
    chat.edit("a.py", "\trow 4", "", notes_original=notes_original)
    assert chat.check().changed == []
    chat.put("a.py", TEN)
    assert chat.check().changed == ["a.py"]


def test_a_change_in_the_first_of_hundreds_of_slices_is_caught(chat):
    text = "".join(f"<{n}>\n" for n in range(300))
    for line in range(300):
        chat.read("a.py", text, line + 1, 1)
    chat.edit("a.py", "<7>", "seven")
    assert chat.check().unchanged == ["a.py"]
    chat.put("a.py", text.replace("<7>", "seven").replace("<0>", "<0> "))
    assert chat.check().changed == ["a.py"]


def test_slices_beyond_the_limit_are_reported_as_unverified(chat, monkeypatch):
    monkeypatch.setattr(file_view, "MAX_SLICE_EDITS", 2)
    text = "".join(f"<{n}>\n" for n in range(30))
    for line in range(30):
        chat.read("a.py", text, line + 1, 1)
    chat.edit("a.py", "<7>", "seven")
    check = chat.check()
    assert check.unchanged == [] and "only the latest reads" in check.not_verified[0]


def test_multiedit_write_and_creation_by_edit_are_replayed(chat):
    chat.read("a.py", "a a b\n")
    edits = [{"old_string": "a", "new_string": "c", "replace_all": True}, {"old_string": "c b", "new_string": "d"}]
    chat.call("MultiEdit", file_path="a.py", edits=edits)
    chat.call("Write", file_path="b.py", content="written\r\n")
    chat.call("Edit", file_path="c.py", old_string="", new_string="made\n")
    for name, text in {"a.py": "c d\n", "b.py": "written\n", "c.py": "made\n"}.items():
        chat.put(name, text)
    assert chat.check().unchanged == ["a.py", "b.py", "c.py"]


def test_failed_and_unanswered_calls_teach_nothing(chat):
    chat.read("a.py", "a\n")
    chat.call("Edit", failed=True, file_path="a.py", old_string="a", new_string="b")
    chat.call("Read", failed=True, file_path="missing.py")
    chat.start("Write", file_path="a.py", content="c")
    check = chat.check()
    assert (check.changed, check.summary.last_error.where.tool) == ([], "Write")


@pytest.mark.parametrize("command", ["cat 'a (1).txt'", 'cat -- "a (1).txt"', r"cat ./a\ \(1\).txt "])
def test_a_plain_cat_counts_with_whitespace_trimmed(chat, command):
    chat.put("a (1).txt", "\n  one\ntwo\n\n")
    chat.bash(command, "  one\ntwo")
    chat.edit("a (1).txt", "two\n", "2\n", notes_original=False)
    assert chat.check().unchanged == ["a (1).txt"]
    chat.put("a (1).txt", "one\n3\n")
    assert chat.check().changed == ["a (1).txt"]


@pytest.mark.parametrize(
    "command",
    ["cat a|wc", "cat -n a", "cat a b", "cat *.py", 'cat "$F"', "cd $X && cat a", "cat 'a", "cat /dev/zero"],
)
def test_other_shell_output_is_reported_as_unverified(chat, command):
    chat.put("a", "other")
    chat.put("b", "other")
    chat.bash(command, "text")
    check = chat.check()
    assert (check.changed, check.not_verified[:1]) == ([], ["the output of 1 shell command"])


def test_a_cat_that_was_cut_short_is_not_compared(chat):
    chat.put("a", TEN)
    chat.bash("cat a", "line 0", persistedOutputPath="elsewhere")
    chat.bash("cat a", "line 0\n\n... [9 lines truncated] ...")
    assert chat.check().changed == []


def test_paths_follow_each_rows_folder_and_the_project_when_it_moves(chat, tmp_path):
    chat.common["cwd"] += "/sub"
    for name in ("a.py", "../b.py", "../../shop2/c.py"):
        chat.call("Read", details=read_details("same"), file_path=name)
    chat.put("sub/a.py", "same")
    check = chat.check(chat.project.rename(tmp_path / "moved"))
    assert (check.unchanged, check.changed) == (["sub/a.py"], [str(tmp_path / "shop2/c.py"), "b.py"])


def test_a_transcript_from_windows_is_checked_against_a_folder_here(chat, tmp_path):
    windows = Chat(chat.project, cwd="C:\\work\\shop")
    windows.call("Read", details=read_details("same"), file_path="c:\\work\\shop\\sub\\a.py")
    windows.put("sub/a.py", "same")
    assert windows.check(chat.project).unchanged == ["sub/a.py"]


def test_images_and_notebooks_are_compared_and_a_pdf_is_not(chat):
    def notebook(source, output):
        return json.dumps({"cells": [{"source": [source], "outputs": [output]}]})

    image = {"base64": base64.b64encode(b"\x89PNG").decode(), "originalSize": 4}
    chat.call("Read", details={"type": "image", "file": image}, file_path="i.png")
    chat.call("Read", details={"type": "notebook", "file": {"cells": [{"source": "x = 1"}]}}, file_path="n.ipynb")
    chat.call("Read", details={"type": "pdf", "file": {}}, file_path="d.pdf")
    for name, content in {"i.png": b"\x89PNG", "n.ipynb": notebook("x = 1", "run again"), "d.pdf": "any"}.items():
        chat.put(name, content)
    check = chat.check()
    assert (check.unchanged, check.not_verified[0][:6]) == (["i.png", "n.ipynb"], "d.pdf:")
    chat.put("i.png", b"\x88PNG")
    chat.put("n.ipynb", notebook("x = 2", ""))
    assert chat.check().changed == ["i.png", "n.ipynb"]


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda p: p.symlink_to(os.devnull), lambda p: p.symlink_to(p)])
def test_a_file_that_is_no_longer_regular_has_changed_and_is_not_read(chat, make):
    chat.read("a.py", "")
    (chat.project / "a.py").unlink()
    make(chat.project / "a.py")
    assert chat.check().changed == ["a.py"]


def test_a_huge_file_is_not_read(chat):
    chat.read("whole.log", TEN)
    chat.read("slice.log", TEN, 2, 2)
    for name in ("whole.log", "slice.log"):
        os.truncate(chat.project / name, compare.MAX_FILE_BYTES + 1)
    check = chat.check()
    assert (check.changed, check.not_verified) == (["whole.log"], ["slice.log: larger than the limit of 16 MiB"])
