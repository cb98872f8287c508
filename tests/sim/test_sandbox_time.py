"""A contained run: how it ends, and its virtual time."""

import pickle

import pytest
from sandboxes import Rewritable


@pytest.fixture(scope="module")
def box(tmp_path_factory):
    options = {"args": ["--depth", "2"], "stdin": b"why?\n", "started_at": 1e9, "env": {"TZ": "UTC"}}
    with Rewritable(tmp_path_factory.mktemp("project"), **options) as box:
        yield box


def lines(frames):
    return [str(frame) for frame in frames]


def test_each_run_has_the_arguments_and_input_and_starts_clean(box):
    source = "import sys, json; print(__name__, sys.argv[1:], input(), hasattr(json, 'x')); json.x = 1"
    assert box.prints(source) == box.prints(source) == "__main__ ['--depth', '2'] why? False"


def test_an_uncaught_exception_has_the_users_frames(box):
    done = box("import json\ndef f():\n    json.loads('')\nf()")
    assert (done.exit, done.error.type, lines(done.error.frames)) == (1, "JSONDecodeError", ["app.py:4", "app.py:3"])
    assert done.error.message.startswith("Expecting value") and "runpy" not in done.stderr


@pytest.mark.parametrize(
    "how, status", [("sys.exit(3)", 3), ("sys.exit('no')", 1), ("os._exit(4)", 4), ("os.abort()", -6)]
)
def test_the_exit_status(box, how, status):
    assert box(f"import os, sys; {how}").exit == status


def test_stop_cannot_be_caught_and_keeps_the_output_and_the_hooks_data(box):
    done = box("""
        import time, relevo.sim.program as run
        print("so far"); time.sleep(7)
        try:
            run.stop("enough")
        finally:
            print("too late")
        """)
    assert (done.ended, done.detail, done.stdout, done.data) == ("stopped", "enough", "so far\n", "trial")


WAITS = {
    "sleep": "from time import sleep; sleep(3600)",
    "event": "threading.Event().wait(3600)",
    "timer": "threading.Timer(3600, print).start()",
    "pool": "list(ThreadPoolExecutor(3).map(time.sleep, [1200] * 9))",
    "queue": "q = queue.SimpleQueue(); threading.Timer(3600, q.put, [1]).start(); q.get()",
    "asyncio": "asyncio.run(asyncio.sleep(3600))",
    "to_thread": "asyncio.run(asyncio.to_thread(time.sleep, 3600))",
    "loop in a thread": "ThreadPoolExecutor().submit(asyncio.run, asyncio.sleep(3600)).result()",
    "anyio": "anyio.run(anyio.to_thread.run_sync, anyio.from_thread.run, anyio.sleep, 3600)",
    "portal": "with anyio.from_thread.start_blocking_portal() as portal: portal.call(anyio.sleep, 3600)",
    "alarm": "import signal; signal.signal(signal.SIGALRM, lambda *_: exit()); signal.alarm(3600); Future().result()",
    "cached property": "import functools\nclass A: x = functools.cached_property(lambda _: time.sleep(3600))\n"
    "list(ThreadPoolExecutor().map(getattr, [A()] * 2, 'xx'))",
    "polling": "for _ in range(36_000): time.sleep(0.1)",
    "spinner": "import rich.live\nwith rich.live.Live('x'): time.sleep(3600)",
    "daemon": "(t := Thread(target=lambda: [time.sleep(1) for _ in range(3600)], daemon=True)).start(); t.join()",
}
IMPORTS = "import anyio, anyio.from_thread, asyncio, queue, threading, time; from concurrent.futures import *; "
IMPORTS += "from threading import Thread\n"


@pytest.mark.parametrize("how", WAITS)
def test_an_hour_of_waiting_is_virtual(box, how):
    done = box(IMPORTS + WAITS[how])
    assert (done.ended, done.exit, round(done.seconds)) == ("exited", 0, 3600), done


@pytest.mark.parametrize(
    "busy",
    [
        "end = time.time() + 2\nwhile time.time() < end: pass",
        "job = ThreadPoolExecutor().submit(time.sleep, 2)\nwhile not job.done(): pass",
    ],
)
def test_time_passes_for_a_thread_that_polls_without_waiting(box, busy):
    done = box(IMPORTS + busy)
    assert (done.ended, round(done.seconds)) == ("exited", 2)


HANGS = {
    "event": "threading.Event().wait()",
    "loop": "asyncio.run(asyncio.Event().wait())",
    "sleep for ever": "anyio.run(anyio.sleep_forever)",
    "spinner": "import rich.live; rich.live.Live('x').start(); queue.Queue().get()",
    "heartbeat": "Thread(target=lambda: any(iter(lambda: time.sleep(1), 0)), daemon=True).start(); Future().result()",
    "polling": "while True: time.sleep(0.5)",
}


@pytest.mark.parametrize("how", HANGS)
def test_a_hang_is_found_with_its_line(box, how):
    done = box(IMPORTS + HANGS[how])
    assert (done.ended, lines(done.frames)[0], done.data) == ("stuck", "app.py:2", "trial")


def test_a_hang_names_the_line_inside_the_task(box):
    done = box("import asyncio\nasync def main():\n    await asyncio.Event().wait()\nasyncio.run(main())")
    assert lines(done.frames) == ["app.py:4", "app.py:3"]


@pytest.mark.parametrize("start", ["spin()", "ThreadPoolExecutor().submit(spin).result()"])
def test_a_spin_is_stopped_by_its_cpu_time(box, start):
    done = box(IMPORTS + "def spin():\n    while True: pass\n" + start, cpu_limit=0.2)
    assert (done.ended, done.frames[-1].function, done.data) == ("spun", "spin", "trial")


def test_a_busy_run_whose_time_is_passing_is_no_spin(box):
    source = "import time\nwhile time.process_time() < 0.3: time.sleep(sum(range(10_000)) and 1)"
    assert box(source, cpu_limit=0.1).ended == "exited"


def test_the_end_waits_for_threads_but_not_for_daemons(box):
    assert box.prints("""
        import atexit, threading, time
        atexit.register(print, "last")
        threading.Thread(target=lambda: any(iter(lambda: time.sleep(1), 0)), daemon=True).start()
        threading.Timer(5, print, ["late"]).start()
        """).split() == ["late", "last"]


def test_the_wall_clock_starts_where_the_recording_did(box):
    printed = box.prints("""
        import datetime, time
        time.sleep(60)
        print(f"{datetime.datetime.now():%H:%M}", datetime.date.today(), time.strftime("%Y"), int(time.time()))
        """)
    assert printed == "01:47 2001-09-09 2001 1000000060"


def test_a_run_is_the_same_in_another_warm_process(box):
    printed = box.prints("""
        import asyncio, random, secrets, uuid
        from concurrent.futures import ThreadPoolExecutor, wait
        print(random.random(), random.Random().random(), uuid.uuid4(), secrets.token_hex(), set("abcdefgh"))
        pool = ThreadPoolExecutor(4)
        print([job.result() for job in wait([pool.submit(int, n) for n in range(20)]).done])
        async def main():
            print([await each for each in asyncio.as_completed([asyncio.sleep(1, n) for n in range(20)])])
            done, _ = await asyncio.wait([asyncio.create_task(asyncio.sleep(1, n)) for n in range(20)])
            print([task.result() for task in done])
        asyncio.run(main())
        """)
    with pickle.loads(pickle.dumps(box)) as copy:
        assert copy.run(None).stdout.strip() == printed


def test_a_librarys_schema_is_built_once_and_the_users_classes_stay_out_of_the_warm_process(box):
    pytest.importorskip("openai")
    source = """
        from openai.types import CompletionUsage
        class Mine(CompletionUsage): ...
        for model in (CompletionUsage, Mine):
            print(model.__pydantic_complete__, model.model_validate(dict.fromkeys(
                ["prompt_tokens", "completion_tokens", "total_tokens"], 1)).total_tokens)
        """
    with Rewritable(box.folder) as other:
        assert [other.prints(source) for _ in range(2)] == ["False 1\nFalse 1", "True 1\nFalse 1"]


def test_a_library_is_imported_once_with_the_programs_variables_and_its_threads_work(box):
    library = box.folder / "site-packages"
    library.mkdir()
    (library / "exporter.py").write_text(
        "import os, queue, threading\npid, mode, jobs = os.getpid(), os.environ['MODE'], queue.Queue()\n"
        "threading.Thread(target=lambda: jobs.get().set(), daemon=True).start()\n"
        "from concurrent.futures import ThreadPoolExecutor\n"
        "with ThreadPoolExecutor() as pool: mode = pool.submit(mode.upper).result(timeout=5)"
    )
    (library / "late.py").write_text("import os; os.environ['CACHE'] = 'mine'")
    (box.folder / "mine.py").write_text("import os; pid = os.getpid()")
    with Rewritable(box.folder, env={"PYTHONPATH": f"{library}:{box._program.env['PYTHONPATH']}"}) as other:
        source = """
            import os, threading
            print(os.environ.get("MODE")); os.environ["MODE"] = "quiet"
            import exporter, mine
            exporter.jobs.put(done := threading.Event())
            print(exporter.mode, exporter.pid == os.getppid(), mine.pid == os.getpid(), done.wait())
            """
        assert other.prints(source) == "None\nQUIET True True True"
        assert (
            other.prints("import importlib, os; importlib.import_module('late'); print(os.getenv('CACHE'))") == "mine"
        )
