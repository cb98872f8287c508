"""Only reading the changed lines again clears an alarm."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from transcript_kit import Chat

OLD = "".join(f"price_{n} = {n}00\n" for n in range(1, 21))
NEW = OLD.replace("= 700", "= 75").replace("= 900", "= 95")


@pytest.mark.parametrize("first", [(1, None), (5, 6), (7, 3)])
@pytest.mark.parametrize(
    ("again", "is_changed"),
    [
        ([(5, 6)], False),
        ([(2, 15)], False),
        ([(7, 1), (9, 1)], False),
        ([(1, 7), (8, 9)], False),
        ([(8, 9)], True),
        ([(1, 8)], True),
        ([(12, 4)], True),
    ],
)
def test_a_reread_must_cover_every_changed_line(chat, first, again, is_changed):
    chat.read("a.py", OLD, *first)
    for window in again:
        chat.read("a.py", NEW, *window)
    assert bool(chat.check().changed) == is_changed
    chat.put("a.py", OLD)
    assert chat.check().changed == ["a.py"] or again == [(12, 4)]


@pytest.mark.parametrize("first", [(5, 6), (7, 1)])
def test_the_same_numbers_are_not_the_same_lines_once_they_have_moved(chat, first):
    moved = "# note\n" * 10 + NEW
    chat.read("a.py", OLD, *first)
    chat.read("a.py", moved, *first)
    check = chat.check()
    # One changed line by itself cannot be lined up with the file.
    assert (check.unchanged, check.changed, len(check.not_verified)) == ([], ["a.py"] * (first[1] > 1), first[1] == 1)
    chat.read("a.py", moved, 16, 4)
    assert chat.check().changed == []


@pytest.mark.parametrize(("again", "is_changed"), [((5, 6), False), ((7, 4), True)])
def test_a_deletion_is_seen_from_both_sides(chat, again, is_changed):
    chat.read("a.py", OLD, 5, 6)
    chat.read("a.py", OLD.replace("price_7 = 700\n", ""), *again)
    assert bool(chat.check().changed) == is_changed


@settings(max_examples=60)
@given(
    st.integers(1, 15), st.integers(1, 6), st.lists(st.tuples(st.integers(0, 20), st.integers(0, 2), st.integers(0, 2)))
)
def test_reading_the_same_lines_again_clears_any_change_within_them(tmp_path, first, count, changes):
    chat, lines = Chat(tmp_path / "shop"), OLD.splitlines(keepends=True)
    chat.read("a.py", OLD, first, count)
    window = lines[first - 1 : first - 1 + count]
    for number, (place, removed, added) in enumerate(changes[:3]):
        window[place % 6 : place % 6 + removed] = [f"other{number}x{n}\n" for n in range(added)]
    lines[first - 1 : first - 1 + count] = window
    chat.read("a.py", "".join(lines), first, max(count, len(window)))
    assert chat.check().changed == [] or first > len(lines)


@pytest.mark.parametrize("edits", [False, True])
def test_what_was_said_of_the_old_lines_is_not_handed_on(chat, edits):
    chat.read("a.py", OLD)
    chat.say("It costs 700.")
    chat.user("I pulled")
    chat.read("a.py", NEW, 6, 5)
    if edits:
        chat.edit("a.py", "price_9 = 95", "price_9 = 96")
    chat.say("Now price_7 is 75.")
    check = chat.check()
    assert (check.changed, "700" in check.summary.text, "is 75" in check.summary.text) == ([], False, True)


@pytest.mark.parametrize("tool", ["Edit", "MultiEdit", "large Edit"])
@pytest.mark.parametrize("first", [(1, None), (5, 6)])
def test_an_edit_does_not_clear_a_stale_read(chat, tool, first):
    chat.read("a.py", OLD, *first)
    chat.put("a.py", NEW)
    if tool == "MultiEdit":
        edits = [{"old_string": "= 600", "new_string": "= 6"}, {"old_string": "= 800", "new_string": "= 8"}]
        chat.call(tool, details={"originalFileContents": NEW}, file_path="a.py", edits=edits)
        chat.put("a.py", NEW.replace("= 600", "= 6").replace("= 800", "= 8"))
    else:
        chat.edit("a.py", "= 600", "= 6", notes_original=tool == "Edit")
    assert chat.check().changed == ["a.py"]
    chat.read("a.py", (chat.project / "a.py").read_text(), 7, 3)
    chat.edit("a.py", "= 75", "= 76", notes_original=tool == "Edit")
    assert chat.check().changed == []


def test_the_clis_note_of_a_change_clears_the_lines_that_it_shows(chat):
    chat.read("a.py", "if a:\n\tb=1\nc=2\n")
    chat.put("a.py", "if a:\n\tb = 1\nc=2\n")
    note = {"type": "edited_text_file", "filename": "a.py", "snippet": "1\tif a:\n2\t  b = 1"}
    chat.add("attachment", attachment=note)
    assert chat.check().unchanged == ["a.py"]
    chat.put("a.py", "if a:\n\tb = 1\nc = 2\n")
    assert chat.check().changed == ["a.py"]


@pytest.mark.parametrize("first", [(1, None), (5, 16)])
@pytest.mark.parametrize("deleted", [1, 6, 13])
def test_a_changed_line_does_not_show_a_deletion_beside_it(chat, first, deleted):
    lines = OLD.splitlines(keepends=True)
    now = "".join([*lines[:6], "price_7 = 75\n", *lines[7 + deleted :]])
    chat.read("a.py", OLD, *first)
    chat.put("a.py", now)
    chat.bash("grep -n price_7 a.py", "7:price_7 = 75")
    assert chat.check().changed == ["a.py"]
    chat.read("a.py", now, 6, 3)
    assert chat.check().changed == []


def test_an_outdated_remark_is_counted(chat):
    chat.read("a.py", OLD)
    chat.say("It costs 700.")
    chat.user("I pulled")
    chat.read("a.py", NEW)
    assert "Withheld: 1 remark" in chat.check().summary.text
