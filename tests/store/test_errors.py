"""What can be wrong with a store, and that it is left as it was."""

import errno
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kit import keys, outcomes

import relevo
from relevo.agents.store import StoreReader, database, lock, wal

STORE = Path("run.db")
COMMANDS = [("run", "lost-morning"), ("session", "list"), ("session", "flag", "--refuted", "pool")]


def files():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def sql(script):
    with closing(sqlite3.connect(STORE)) as connection:
        connection.executescript(script)


async def idle(ctx):
    pass


def stored(change):
    def make():
        relevo.simulate("lost-morning", store=STORE)
        change()

    return make


def rewrite(change):
    return stored(lambda: STORE.write_bytes(change(STORE.read_bytes())))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: STORE.write_text("tasks: []\n"), "not a Relevo store"),
        (lambda: STORE.write_text("\n"), "not a Relevo store"),
        (lambda: sql("CREATE TABLE records (x)"), "some other program"),
        (lambda: sql("PRAGMA journal_mode = WAL; CREATE TABLE t (x)"), "some other program"),
        (stored(lambda: sql("PRAGMA user_version = 4")), "newer format 4"),
        (stored(lambda: sql("DROP TABLE requests")), "damaged"),
        (stored(lambda: sql("DROP TRIGGER no_delete_of_records; DELETE FROM records WHERE id = 9")), "damaged"),
        (rewrite(lambda data: data[: len(data) // 2]), "damaged"),
        (rewrite(lambda data: data[:-100]), "damaged"),
        (rewrite(lambda data: data[:40]), "damaged"),
        (rewrite(lambda data: data[:4096] + bytes(len(data) - 4096)), "damaged"),
        (rewrite(lambda data: data.replace(b"runs dry", b"runs wet")), "damaged"),
        (rewrite(lambda data: data.replace(b"runs dry", b"runs \xff\xfe\xfd")), "damaged"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused_and_left_alone(cli, make, words):
    make()
    before = files()
    for command in COMMANDS:
        result = cli(*command, "--store", STORE)
        assert (result.exit_code, result.stdout) == (2, "")
        assert result.stderr.startswith("run.db: ") and words in result.stderr
    assert files() == before


def test_a_flipped_bit_is_either_reported_or_harmless():
    relevo.simulate("two-approaches", store=STORE)
    sound, truth = STORE.read_bytes(), database.Database(STORE).read()

    @settings(max_examples=100)
    @given(st.integers(0, 199) | st.integers(0, len(sound) - 1), st.integers(0, 7))
    def check(place, bit):
        STORE.write_bytes(sound[:place] + bytes([sound[place] ^ 1 << bit]) + sound[place + 1 :])
        with suppress(relevo.InputError):
            assert database.Database(STORE).read() == truth

    check()


@pytest.mark.parametrize("path", ["", ".", "missing/run.db", "a\0b", "pipe", True])
def test_a_path_that_cannot_be_a_store_is_refused(path):
    os.mkfifo("pipe")
    with pytest.raises(relevo.InputError):
        relevo.simulate("lost-morning", store=path)
    assert os.listdir() == ["pipe"]


@pytest.mark.parametrize("name", [":memory:", "file:a?mode=ro#b", "100% año.db"])
def test_any_name_is_just_a_files_name(name):
    relevo.simulate("lost-morning", store=name)
    assert os.listdir() == [name] and StoreReader(name).session("debug")


def test_bad_input_and_reading_create_no_store(cli):
    assert cli("run", "lost-morning", "--store", STORE, "--policy", "nope").exit_code == 2
    assert "no such store" in cli("session", "list", "--store", STORE).stderr
    assert "no such store" in cli("session", "flag", "--refuted", "a", "--store", STORE).stderr
    assert not files()


@pytest.mark.parametrize("option", ["--store", "--trace", "--report"])
def test_an_output_that_cannot_be_written_is_refused_before_anything_runs(cli, option):
    Path("agents.py").write_text("open('ran', 'w').close()\ntasks = []\n")
    for path, words in [("missing/out", "does not exist"), (".", "folder"), ("agents.py", "overwrite")]:
        result = cli("run", "agents.py:tasks", option, path)
        assert result.exit_code == 2 and words in result.stderr
    assert not Path("ran").exists()


def test_a_trace_cannot_overwrite_the_store():
    relevo.simulate("lost-morning", store=STORE)
    before = files()
    with pytest.raises(relevo.InputError, match="overwrite"):
        relevo.simulate("lost-morning", store=STORE, trace="./run.db")
    assert files() == before


def test_a_simulated_run_never_passes_for_a_real_one():
    tasks = [relevo.Task("t", idle)]
    relevo.simulate(tasks, store="simulated.db")
    anyio.run(lambda: relevo.coordinate(tasks, store="real.db"))
    with pytest.raises(relevo.InputError, match="holds a simulated run"):
        anyio.run(lambda: relevo.coordinate(tasks, store="simulated.db"))
    with pytest.raises(relevo.InputError, match="holds a real run"):
        relevo.simulate(tasks, store="real.db")


def test_rows_cannot_be_changed_or_deleted():
    relevo.simulate("lost-morning", store=STORE)
    for statement in ("DELETE FROM records", "UPDATE records SET t = 0"):
        with pytest.raises(sqlite3.IntegrityError, match="append-only"):
            sql(statement)


@pytest.mark.anyio
async def test_a_second_coordinator_is_refused_and_the_first_goes_on():
    async def body(ctx):
        before = files()
        os.symlink(STORE, "link.db")
        for path in (STORE, "link.db"):
            with pytest.raises(relevo.InputError, match="another coordinator"):
                await relevo.coordinate([relevo.Task("second", idle)], store=path)
        os.remove("link.db")
        assert files() == before
        ctx.confirm("alone")

    run = await relevo.coordinate([relevo.Task("first", body, max_attempts=1)], store=STORE)
    assert keys(run.summary.confirmed) == {"alone"}, outcomes(run)


def test_another_process_is_refused_even_after_an_agent_has_read_the_file():
    async def body(ctx):
        STORE.read_bytes()
        command = [sys.executable, "-m", "relevo", "run", "lost-morning", "--store", STORE]
        ctx.confirm("said", subprocess.run(command, capture_output=True, text=True).stderr)

    assert "another coordinator" in relevo.simulate([relevo.Task("t", body)], store=STORE).summary.confirmed[0].text


def test_the_lock_dies_with_its_process_though_a_forked_worker_lives_on(process):
    killed = process("""
        import time

        async def body(ctx):
            readable, writable = os.pipe()
            if worker := os.fork():
                print(worker, flush=True)
                os.read(readable, 1)
                os.kill(os.getpid(), signal.SIGKILL)
            os.closerange(1, 3)
            os.write(writable, b"x")
            time.sleep(60)
            os._exit(0)

        relevo.simulate([relevo.Task("t", body)], store="run.db")
    """)
    try:
        assert relevo.simulate([relevo.Task("t", idle)], store=STORE).status == "complete"
    finally:
        os.kill(int(killed.stdout), signal.SIGKILL)


@pytest.mark.parametrize(
    "start", ["relevo.simulate(tasks, **how)", "anyio.run(lambda: relevo.coordinate(tasks, **how))"]
)
def test_a_full_disk_ends_the_run_and_no_agent_can_carry_on(process, start):
    """The limit on a file's size makes writes fail as a full disk does."""
    done = process(f"""
        import io, resource

        async def charge():
            print("charged")

        async def stubborn(ctx):
            ctx.confirm("before")
            resource.setrlimit(resource.RLIMIT_FSIZE, (os.path.getsize("run.db-wal"),) * 2)
            while True:
                try:
                    await ctx.call("charge", charge, effect="k" * 50_000)
                except Exception:
                    pass

        async def lead(ctx):
            await ctx.delegate([relevo.Task("pay", stubborn)])
            print("went on")

        tasks, how = [relevo.Task("lead", lead)], dict(store="run.db", trace=io.StringIO())
        try:
            {start}
        except relevo.InputError as error:
            print(error, "crash" in how["trace"].getvalue())
    """)
    assert done.stderr == "" and done.stdout.startswith("run.db: the disk")
    assert done.stdout.count("\n") == 1 and done.stdout.endswith("False\n")
    snapshot = StoreReader(STORE)
    assert keys(snapshot.summary(None).confirmed) == {"before"} and not snapshot.state.effects.by_key


def test_a_run_goes_on_once_there_is_room_again_whichever_write_failed(monkeypatch):
    insert, whole = wal.insert, relevo.simulate("lost-morning")
    for room in range(0, 100, 3):
        left = iter(range(room))

        def filling(*args, left=left):
            insert(*args)
            if next(left, None) is None:
                raise OSError(errno.ENOSPC, "No space left on device")

        with monkeypatch.context() as patch:
            patch.setattr(wal, "insert", filling)
            try:
                relevo.simulate("lost-morning", store=f"{room}.db")
                break
            except relevo.InputError as error:
                assert "the disk is full" in str(error)
        run = relevo.simulate("lost-morning", store=f"{room}.db")
        assert not run.violations and run.summary.confirmed == whole.summary.confirmed
        assert {o.error.message for o in outcomes(run) if o.error} <= {"its process died"}
    assert 10 < room < 99


def test_a_store_that_is_deleted_in_mid_run_ends_it():
    async def body(ctx):
        STORE.unlink()
        ctx.confirm("a")

    with pytest.raises(relevo.InputError, match="moved or deleted"):
        relevo.simulate([relevo.Task("t", body)], store=STORE)


def test_a_program_that_keeps_the_file_locked_is_named(monkeypatch):
    relevo.simulate("lost-morning", store=STORE)
    monkeypatch.setattr(lock, "TIMEOUT_S", 0)
    source = "import sqlite3; other = sqlite3.connect('run.db'); other.execute('BEGIN EXCLUSIVE'); print(); input()"
    with subprocess.Popen([sys.executable, "-uc", source], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        with pytest.raises(relevo.InputError, match="kept the store locked"):
            relevo.simulate("lost-morning", store=STORE)
        other.communicate(b"\n")


def test_a_system_without_file_locks_gets_advice(process):
    done = process("""
        sys.modules["fcntl"] = None
        from relevo.cli import main

        for command in ("session list", "session flag --refuted a", "run lost-morning"):
            try:
                main([*command.split(), "--store", "run.db"])
            except SystemExit:
                pass
    """)
    assert done.stderr.count("run.db: a store needs the file locks") == 3 and not files()
