"""A contained run changes no file, connects to nothing and starts no process."""

import os
import socket
import sqlite3
import sys
from contextlib import closing
from importlib.machinery import EXTENSION_SUFFIXES

import pytest
from sandboxes import Rewritable

from relevo import InputError
from relevo.sim.program import confinement

IMPORTS = "import ctypes, os, shutil, socket, sqlite3, subprocess, tempfile; from pathlib import Path\n"


@pytest.fixture(scope="module")
def box(tmp_path_factory):
    top = tmp_path_factory.mktemp("top")
    for name in ["project/old.txt", "project/made.txt", "project/.venv/a/b.txt", "other/deep/old.txt", "home/old.txt"]:
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text("old")
    (top / "other/empty").mkdir()
    (top / "project/link").symlink_to(top / "other/deep")
    with closing(sqlite3.connect(top / "other/notes.db")) as database:
        database.execute("create table notes (text)")
    with Rewritable(top / "project", created=["made.txt"], env={"HOME": str(top / "home"), "TOP": str(top)}) as box:
        yield box


@pytest.fixture(autouse=True)
def _no_file_changes(box):
    def look():
        paths = [path for path in box.folder.parent.rglob("*") if path.name != "app.py"]
        return {path: path.is_file() and (path.read_bytes(), path.stat().st_mode) for path in paths}

    before = look()
    yield
    assert look() == before


@pytest.mark.parametrize(
    "path",
    ["old.txt", ".venv/a/b.txt", "../other/deep/old.txt", "link/old.txt", "$TOP/other/deep/old.txt", "$HOME/old.txt"],
)
def test_a_write_succeeds_and_is_thrown_away(box, path):
    source = IMPORTS + f"path = Path(os.path.expandvars({path!r}))\npath.open('a').write('!')\nprint(path.read_text())"
    for done in (box(source), box(source)):
        assert (done.stdout, list(done.files.values())) == ("old!\n", [b"old!"]), done.stderr


def test_written_files_are_named_as_the_user_knows_them(box):
    done = box(IMPORTS + "left_open = open('new.txt', 'w'); left_open.write('a')\nPath('link/new.txt').write_text('b')")
    assert done.files == {"new.txt": b"a", str(box.folder.parent / "other/deep/new.txt"): b"b"}


def test_a_new_file_is_listed(box):
    assert (
        box.prints(IMPORTS + "Path('a.new').touch(); print(*[each.name for each in Path.cwd().glob('*.new')])")
        == "a.new"
    )


def test_a_file_that_is_replaced_is_back_in_the_next_run(box):
    source = IMPORTS + "path = Path('.venv/a/b.txt'); print(path.read_text()); path.write_text('new')"
    assert [(done.stdout, done.files) for done in (box(source), box(source))] == [
        ("old\n", {".venv/a/b.txt": b"new"})
    ] * 2


def test_files_that_the_recorded_run_made_are_absent(box):
    assert box.prints(IMPORTS + "print(Path('made.txt').exists()); open('made.txt', 'x')") == "False"


def test_the_program_sees_the_real_paths_and_links(box):
    printed = box.prints(
        IMPORTS
        + """
print(os.getcwd(), Path("old.txt").resolve(), os.readlink("link"), open(Path.cwd() / "old.txt").name)
print(*[path.name for path in Path(os.environ["TOP"], "other").rglob("*.txt")], Path(".venv").is_symlink())
try: open(Path.cwd() / "gone")
except OSError as error: print(error.filename)"""
    )
    here, top = box.folder, box.folder.parent
    expected = [here, here / "old.txt", top / "other/deep", here / "old.txt", "old.txt", False, here / "gone"]
    assert printed.split() == list(map(str, expected))


def test_moves_and_removals_are_undone(box):
    source = (
        IMPORTS
        + """
top = Path(os.environ["TOP"])
shutil.copytree(top / "other", "copy"); shutil.rmtree(top / "other"); os.rename(".venv", "moved")
os.chmod("old.txt", 0o400); os.replace("old.txt", top / "home/old.txt"); os.chdir("moved/a")
with tempfile.TemporaryDirectory() as folder: shutil.move("b.txt", folder)
print(sorted(os.listdir(top)), os.listdir(), Path(top, "project/copy/deep/old.txt").read_text())"""
    )
    assert box.prints(source) == box.prints(source) == "['home', 'project'] [] old"


@pytest.mark.parametrize("name", ["../other/notes.db", "$TOP/other/notes.db", "file://$TOP/other/notes.db?mode=rw"])
def test_sqlite_writes_to_a_copy(box, name):
    source = IMPORTS + f"db = sqlite3.connect(os.path.expandvars({name!r}), uri=True)\n"
    source += "db.executescript('pragma journal_mode=wal; insert into notes values (1)')\n"
    source += "print(db.execute('select count(*) from notes').fetchone())"
    assert box.prints(source) == box.prints(source) == "(1,)"


def test_c_code_can_write_in_the_working_folder(box):
    done = box(IMPORTS + "os.write(ctypes.CDLL(None).open(b'old.txt', os.O_WRONLY), b'new')")
    assert done.files == {"old.txt": b"new"}


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        yield server.getsockname()[1]
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(
    "action, detail",
    [
        ("socket.socket().connect(('127.0.0.1', PORT))", "connect to 127.0.0.1"),
        ("subprocess.run(['touch', 'ran'])", "start the process touch"),
        ("os.system('touch ran')", "start the process touch"),
        ("os.fork()", "start a process"),
        ("__import__('io').FileIO(os.environ['TOP'] + '/ran', 'w')", "cannot be undone"),
    ],
)
def test_the_guard_ends_the_run_and_names_the_line(box, port, action, detail):
    done = box(IMPORTS + f"try: {action.replace('PORT', str(port))}\nexcept BaseException: pass")
    assert (done.ended, str(done.frames[-1])) == ("refused", "app.py:2") and detail in done.detail


@pytest.mark.skipif(confinement.landlock_version() < 4, reason="needs Landlock")
def test_landlock_stops_what_c_code_does(box, port):
    printed = box.prints(
        IMPORTS
        + f"""
c, top, client = ctypes.CDLL(None), os.environb[b"TOP"], socket.socket()
address = b"\\2\\0" + ({port}).to_bytes(2) + socket.inet_aton("127.0.0.1") + bytes(8)
print(c.unlink(top + b"/home/old.txt"), c.open(b".venv/a/b.txt", os.O_WRONLY), c.connect(client.fileno(), address, 16))
print(c.system(b"true") != 0)"""
    )
    assert printed.split() == ["-1", "-1", "-1", "True"]


def test_without_landlock_a_program_with_a_connection_of_its_own_does_not_run(box, monkeypatch):
    monkeypatch.setattr(confinement, "landlock_version", lambda: 0)
    with pytest.raises(InputError, match=r"app\.py:9: the program opens a connection of its own"):
        Rewritable(box.folder, connection="app.py:9")


@pytest.fixture(scope="module")
def unconfined(box, tmp_path_factory):
    """As on a kernel that has no Landlock."""
    site = tmp_path_factory.mktemp("site")
    (site / "sitecustomize.py").write_text("import relevo.sim.program.confinement as c; c.landlock_version = lambda: 0")
    (site / f"fast{EXTENSION_SUFFIXES[0]}").touch()
    env = box._program.env
    with Rewritable(box.folder, env=env | {"PYTHONPATH": f"{site}:{env['PYTHONPATH']}"}) as other:
        yield other


@pytest.mark.skipif(sys.platform != "linux", reason="other systems confine in another way")
@pytest.mark.parametrize(
    "action, refusal",
    [
        ("sqlite3.connect(NOTES).executescript('insert into notes values (1); vacuum')", ""),
        ("db.executescript('attach [../other/notes.db] as o; insert into o.notes values (1)')", ""),
        ("db.executescript(f'attach {NOTES!r} as o; insert into o.notes values (1)')", "cannot be undone"),
        ("db.execute('attach ? as o', [NOTES]); db.executescript('drop table o.notes')", "cannot be undone"),
        ("db.execute('vacuum into ?', [NOTES + '.copy'])", "cannot be undone"),
        ("ctypes.CDLL(None).unlink(NOTES.encode())", "the C library"),
        ("import yaml, fast", "the C code of fast"),
    ],
)
def test_without_landlock_c_code_is_contained_or_refused(unconfined, action, refusal):
    done = unconfined(IMPORTS + f"db, NOTES = sqlite3.connect(''), os.environ['TOP'] + '/other/notes.db'\n{action}")
    assert (done.ended, done.exit) == (("refused", None) if refusal else ("exited", 0)) and refusal in done.detail


def test_closing_leaves_nothing_behind(box, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with Rewritable(box.folder) as other:
        warm = int(other.prints("import os; print(os.getppid())"))
    assert not os.listdir(tmp_path)
    with pytest.raises(ProcessLookupError):
        os.kill(warm, 0)
