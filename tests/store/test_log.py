"""What a kill, a power cut or a careless copy leaves of an open store, and what is made of it."""

import os
import shutil
import sqlite3
import threading
from contextlib import closing
from pathlib import Path

import anyio
import pytest
from kit import keys

import relevo
from relevo.agents.state import Flag
from relevo.agents.store import StoreReader, lock
from relevo.agents.store.database import Database

HERE = Path(__file__).parent
STORE, LOG = Path("run.db"), Path("run.db-wal")


def files():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def confirmed():
    return keys(StoreReader(STORE).summary(None).confirmed)


@pytest.fixture
def killed():
    """The files of a session that never closed."""
    with relevo.Session("debug", store=STORE) as session:
        for key in ("first", "second", "third"):
            session.confirm(key)
        image = files()
    assert list(files()) == ["run.db"]
    for name, data in image.items():
        Path(name).write_bytes(data)
    return image


def test_a_killed_store_is_read_whole_and_unchanged_and_the_next_writer_makes_it_one_file(killed):
    assert confirmed() == {"first", "second", "third"} and files() == killed
    relevo.Session("debug", store=STORE).close()
    assert confirmed() == {"first", "second", "third"} and list(files()) == ["run.db"]


def test_half_a_commit_is_left_out():
    with relevo.Session("debug", store=STORE) as session:
        session.confirm("first")
        store = STORE.read_bytes()
        session.confirm("second")
        log = LOG.read_bytes()
    STORE.write_bytes(store)
    LOG.write_bytes(log[:-5])
    with relevo.Session("debug", store=STORE) as session:
        session.confirm("third")
    assert confirmed() == {"first", "third"}


@pytest.mark.parametrize(
    "harm",
    [
        LOG.unlink,
        lambda: LOG.write_bytes(LOG.read_bytes()[:-5]),
        lambda: LOG.write_bytes(LOG.read_bytes().replace(b"second", b"secund")),
    ],
    ids=["deleted", "cut short", "changed"],
)
def test_a_killed_store_that_has_lost_a_synced_commit_is_refused(killed, harm):
    harm()
    for use in (confirmed, lambda: relevo.Session("debug", store=STORE)):
        with pytest.raises(relevo.InputError, match=r"run\.db-wal, which is missing or damaged"):
            use()


@pytest.mark.parametrize("statement", ["SELECT * FROM records", "PRAGMA journal_mode = DELETE", "VACUUM"])
def test_a_killed_store_that_a_viewer_has_opened_is_whole(killed, statement):
    with closing(sqlite3.connect(STORE)) as viewer:
        viewer.execute(statement).fetchall()
    assert list(files()) == ["run.db"]
    with relevo.Session("debug", store=STORE) as session:
        session.confirm("fourth")
    assert confirmed() == {"first", "second", "third", "fourth"}


def test_nothing_is_lost_after_a_tool_has_read_the_files_and_others_have_come_and_gone(process, session):
    done = process("""
        import glob, subprocess

        VIEWER = "import sqlite3; c = sqlite3.connect('run.db'); c.execute('SELECT * FROM hosts'); c.close()"
        session = relevo.Session("debug", store="run.db")
        for number in range(20):
            session.confirm(f"k{number}")
            for name in glob.glob("run.db*"):
                open(name).close()
            if number in (5, 10):
                subprocess.run([sys.executable, "-Sc", VIEWER], check=True)
        os.kill(os.getpid(), signal.SIGKILL)
    """)
    assert (done.stderr, len(confirmed())) == ("", 20)


def test_another_process_can_ask_while_a_session_writes_and_a_tool_reads_the_files():
    def search():
        while not stop.is_set():
            for name in ("run.db", "run.db-shm"):
                open(name).close()

    start, go = os.pipe()
    if not (asker := os.fork()):
        try:
            os.read(start, 1)
            for number in range(10):
                StoreReader(STORE, stop_clock=True).request([Flag("hypothesis_refuted", f"r{number}", "")])
        finally:
            os._exit(0)
    stop, written = threading.Event(), 0
    with relevo.Session("debug", store=STORE) as session:
        os.write(go, b"x")
        (tool := threading.Thread(target=search)).start()
        while os.waitpid(asker, os.WNOHANG) == (0, 0):
            session.confirm(f"k{written}", because=[])
            written += 1
        stop.set()
        tool.join()
    assert (len(confirmed()), len(Database(STORE).read().requests)) == (written, 10)


def test_a_log_without_its_store_is_refused_until_it_is_deleted_too(killed):
    STORE.unlink()
    with pytest.raises(relevo.InputError, match=r"put it back, or delete run\.db-wal"):
        relevo.Session("debug", store=STORE)
    LOG.unlink()
    with relevo.Session("debug", store=STORE) as session:
        session.confirm("new")
    assert confirmed() == {"new"}


def test_a_log_that_is_deleted_in_mid_run_ends_it_and_loses_nothing():
    async def body(ctx):
        ctx.confirm("before")
        LOG.unlink()
        ctx.confirm("after")

    with pytest.raises(relevo.InputError, match="moved or deleted"):
        relevo.simulate([relevo.Task("t", body)], store=STORE)
    assert confirmed() == {"before", "after"}


def test_only_the_owner_may_read_a_store_and_its_log():
    with relevo.Session("debug", store=STORE):
        assert [os.stat(name).st_mode & 0o777 for name in os.listdir()] == [0o600] * 3


def test_a_store_that_was_cut_to_nothing_is_refused():
    relevo.simulate("lost-charge", store=STORE)
    os.truncate(STORE, 0)
    with pytest.raises(relevo.InputError, match="the file is empty"):
        relevo.simulate("lost-charge", store=STORE)


def test_a_forked_process_that_exits_leaves_the_log_alone(process):
    done = process("""
        session = relevo.Session("debug", store="run.db")
        if not os.fork():
            sys.exit()
        os.wait()
        session.confirm("after")
    """)
    assert (done.stderr, os.listdir(), confirmed()) == ("", ["run.db"], {"after"})


@pytest.mark.parametrize("released", [HERE / "format-1.db", *sorted(HERE.glob("released/*.db"))], ids=lambda p: p.stem)
@pytest.mark.parametrize("change", ["writer", "request"])
def test_format_1_is_migrated_by_its_first_new_rows_and_not_by_reading(released, change):
    def version():
        """As release 0.1 finds it, which refuses any number over 1."""
        return int.from_bytes(STORE.read_bytes()[60:64])

    async def body(ctx):
        seen.append(version())

    shutil.copyfile(released, STORE)
    reader, old, seen = StoreReader(STORE), Database(STORE).read(), []
    assert files() == {"run.db": released.read_bytes()} and version() == 1
    tasks = [relevo.Task("new", body)]
    if change == "request":
        reader.request([Flag("hypothesis_refuted", "cause", "")])
        seen.append(version())
    elif reader.setup.simulated:
        relevo.simulate(tasks, store=STORE)
    else:
        anyio.run(lambda: relevo.coordinate(tasks, store=STORE))
    assert seen == [3] and os.listdir() == ["run.db"] and STORE.stat().st_mode & 0o777 == 0o600
    for before, after in zip(old, Database(STORE).read(), strict=True):
        assert after[: len(before)] == before


@pytest.fixture
def redo_log():
    """The log of a store of format 2 whose process was killed."""
    for file in HERE.glob("released/format-2/killed.db*"):
        shutil.copyfile(file, f"run{file.suffix}")
    return Path("run.db-redo")


def test_an_upgrade_takes_in_the_redo_log_but_for_half_a_commit(redo_log):
    whole = Database(STORE).read().records
    redo_log.write_bytes(redo_log.read_bytes() + b"0badf00d [0,[[")
    StoreReader(STORE).request([Flag("hypothesis_refuted", "cause", "")])
    assert (os.listdir(), Database(STORE).read().records) == (["run.db"], whole)


@pytest.mark.parametrize("new", [None, b"Thirty weks", bytes(11)])
def test_a_redo_log_that_is_missing_or_damaged_is_refused(redo_log, new):
    redo_log.write_bytes(redo_log.read_bytes().replace(b"Thirty days", new, 1)) if new else redo_log.unlink()
    before = files()
    with pytest.raises(relevo.InputError, match=r"run\.db-redo"):
        relevo.Session("debug", store=STORE)
    assert files() == before


def test_a_store_is_not_upgraded_under_an_older_coordinator(redo_log):
    before = files()
    with lock.hold(str(STORE)), pytest.raises(relevo.InputError, match="another coordinator"):
        StoreReader(STORE).request([Flag("hypothesis_refuted", "cause", "")])
    assert files() == before


def test_a_commit_that_a_kill_tore_in_an_older_store_is_rolled_back_by_a_writer_only():
    shutil.copyfile(HERE / "format-1.db", STORE)
    whole = Database(STORE).read()
    with closing(sqlite3.connect(STORE)) as connection:
        connection.execute("PRAGMA cache_size = 1")
        connection.executemany("INSERT INTO records (data) VALUES (?)", [("x" * 3000,)] * 200)
        torn = files()
    for name, data in torn.items():
        Path(name).write_bytes(data)
    assert "run.db-journal" in torn and (Database(STORE).read(), files()) == (whole, torn)
    StoreReader(STORE).request([Flag("hypothesis_refuted", "cause", "")])
    assert (os.listdir(), Database(STORE).read().records) == (["run.db"], whole.records)
