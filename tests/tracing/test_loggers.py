"""Tracing to a logger or a file of the user's."""

import io
import json
import logging

import anyio
import pytest
import structlog
from kit import traced
from structlog import stdlib
from structlog.testing import LogCapture

import relevo
from relevo.agents.tracing.user_logger import UserLogger

WARNS = {"faults": ["study:crash@99"]}
WRAPPERS = [stdlib.BoundLogger, structlog.BoundLogger, structlog.make_filtering_bound_logger(logging.INFO)]


@pytest.fixture
def app(caplog):
    caplog.set_level(logging.INFO, "app")
    return logging.getLogger("app")


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("render", [stdlib.render_to_log_kwargs, stdlib.render_to_log_args_and_kwargs])
def test_fields_become_extra_with_reserved_names_changed(app, caplog, render, wrapper):
    run = relevo.simulate("valid-pause", trace=structlog.wrap_logger(app, [render], wrapper), **WARNS)
    first, *_, warning, last = caplog.records
    assert (first.msg, first.name, first.name_, last.msg) == ("run.start", "app", "valid-pause", "run.end")
    assert (warning.levelname, [warning.message_]) == ("WARNING", run.warnings)


def test_every_name_of_a_log_record_can_be_a_field(app, caplog):
    names = {"message", "asctime", *vars(logging.makeLogRecord({}))}
    logger = UserLogger(structlog.wrap_logger(app, [stdlib.render_to_log_kwargs]), [])
    logger.info("event", **dict.fromkeys(names, 7))
    [record] = caplog.records
    assert {getattr(record, f"{name}_") for name in names} == {7}


def test_a_processor_formatter_gets_the_fields_that_a_file_does(app, caplog):
    caplog.handler.setFormatter(stdlib.ProcessorFormatter(processor=structlog.processors.JSONRenderer()))
    logger = structlog.wrap_logger(app, [stdlib.ProcessorFormatter.wrap_for_formatter], stdlib.BoundLogger)
    relevo.simulate("valid-pause", trace=logger, **WARNS)
    lines = [json.loads(line) for line in caplog.text.splitlines()]
    run, events = traced("valid-pause", **WARNS)
    assert [lines[0], lines[-2]] == events("run.start") + events("warning")
    assert (lines[0]["name"], [lines[-2]["message"]]) == ("valid-pause", run.warnings)


def test_a_logger_that_filters_out_info_still_gets_warnings():
    seen = LogCapture()
    logger = structlog.wrap_logger(None, [seen], structlog.make_filtering_bound_logger(logging.WARNING))
    run = relevo.simulate("valid-pause", trace=logger, **WARNS)
    assert [(each["log_level"], each["message"]) for each in seen.entries] == [("warning", run.warnings[0])]


@pytest.mark.parametrize("error", [KeyError, OSError, SystemExit])
@pytest.mark.parametrize("event", ["run.start", "tool.call", "claim.written", "subagent.outcome", "run.end"])
def test_a_logger_that_raises_costs_its_event_and_no_attempt(event, error):
    def broken(_logger, _level, fields):
        if fields["event"] == event:
            raise error("down")
        return fields

    async def body(ctx):
        await ctx.call("get", anyio.sleep, 0)
        ctx.confirm("k")

    tasks, seen = [relevo.Task("a", body, max_attempts=1)], LogCapture()
    logger = structlog.wrap_logger(None, [broken, seen])
    for run in (relevo.simulate(tasks, trace=logger), anyio.run(lambda: relevo.coordinate(tasks, trace=logger))):
        [warning] = run.warnings
        assert run.status == "complete"
        assert warning.startswith("test_loggers.py:") and f"logging {event} raised {error.__name__}" in warning
    assert "tool.result" in [each["event"] for each in seen.entries]


def test_a_file_that_is_closed_in_mid_run_fails_no_agent():
    file = io.StringIO()

    async def body(ctx):
        file.close()
        ctx.confirm("k")

    run = relevo.simulate([relevo.Task("a", body)], trace=file)
    assert run.status == "complete" and "logging claim.written raised ValueError" in run.warnings[0]
