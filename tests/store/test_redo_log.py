"""What a kill, a power cut or a careless copy leaves of an open store, and what is made of it."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import anyio
import pytest
from kit import keys

import relevo
from relevo.agents.state import Flag
from relevo.agents.store import StoreReader
from relevo.agents.store.database import Database

HERE = Path(__file__).parent
STORE, LOG = Path("run.db"), Path("run.db-redo")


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


def test_half_a_commit_is_left_out(killed):
    LOG.write_bytes(LOG.read_bytes()[:-5])
    with relevo.Session("debug", store=STORE) as session:
        session.confirm("fourth")
    assert confirmed() == {"first", "second", "fourth"}


def test_zeros_in_a_commit_that_was_never_synced_end_the_log(killed):
    LOG.write_bytes(LOG.read_bytes().replace(b"third", bytes(5)))
    assert confirmed() == {"first", "second"}


@pytest.mark.parametrize("garbage", [b"secund", bytes(6)])
def test_a_synced_commit_that_has_changed_is_damage(killed, garbage):
    LOG.write_bytes(LOG.read_bytes().replace(b"second", garbage))
    with pytest.raises(relevo.InputError, match="damaged"):
        confirmed()


def test_a_killed_store_without_its_log_is_refused(killed):
    LOG.unlink()
    for use in (confirmed, lambda: relevo.Session("debug", store=STORE)):
        with pytest.raises(relevo.InputError, match=r"run\.db-redo, which is missing"):
            use()


def test_a_log_without_its_store_is_not_applied_to_a_new_one(killed):
    STORE.unlink()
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
    assert confirmed() == {"before"}


def test_only_the_owner_may_read_a_store_and_its_log():
    with relevo.Session("debug", store=STORE):
        assert {name: os.stat(name).st_mode & 0o777 for name in os.listdir()} == {"run.db": 0o600, "run.db-redo": 0o600}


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
    assert seen == [2] and os.listdir() == ["run.db"]
    for before, after in zip(old, Database(STORE).read(), strict=True):
        assert after[: len(before)] == before


def test_a_first_write_that_fails_leaves_format_1():
    shutil.copyfile(HERE / "format-1.db", STORE)
    with pytest.raises(relevo.InputError):
        Database(STORE).append(hosts=[(0, "its id is taken")])
    with closing(sqlite3.connect(STORE)) as connection:
        assert connection.execute("PRAGMA user_version").fetchone() == (1,)
