import json
import subprocess
import sys
from datetime import UTC, datetime

import pytest

import relevo
from relevo.agents.tracing import export_spans

START = datetime(2030, 1, 1, tzinfo=UTC)


@pytest.fixture
def trace(tmp_path):
    relevo.simulate("middle-timeout", trace=tmp_path / "t.jsonl")
    return tmp_path / "t.jsonl"


@pytest.fixture
def export():
    sdk = pytest.importorskip("opentelemetry.sdk.trace", reason="needs the otel extra")
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    def through_the_sdk(path, **options):
        provider, memory = sdk.TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
        provider.add_span_processor(SimpleSpanProcessor(memory))
        assert export_spans(path, provider, **options) == len(memory.get_finished_spans())
        return memory.get_finished_spans()

    return through_the_sdk


def named(spans, name):
    return [span for span in spans if span.name == name]


def saved(path):
    requests = map(json.loads, path.read_text().splitlines())
    return [span for request in requests for span in request["resourceSpans"][0]["scopeSpans"][0]["spans"]]


def test_a_call_nests_in_its_subagent_and_that_in_its_parent_and_the_run(export, trace):
    spans = export(trace)
    by_id = {span.context.span_id: span for span in spans}
    chain = [named(spans, "execute_tool explain")[-1]]
    while chain[-1].parent:
        chain.append(by_id[chain[-1].parent.span_id])
        assert chain[-1].start_time <= chain[-2].start_time <= chain[-2].end_time <= chain[-1].end_time
    assert [(span.name, span.attributes.get("relevo.attempt")) for span in chain] == [
        ("execute_tool explain", 2),
        ("invoke_agent lead/db", 2),
        ("invoke_agent lead", 2),
        ("invoke_workflow middle-timeout", None),
    ]
    assert len({span.context.trace_id for span in spans}) == 1


def test_names_follow_the_semantic_conventions(export, trace):
    from opentelemetry.semconv._incubating.attributes import gen_ai_attributes as gen_ai
    from opentelemetry.semconv.attributes.error_attributes import ERROR_TYPE

    known = {ERROR_TYPE, *(value for name, value in vars(gen_ai).items() if name.startswith("GEN_AI_"))}
    for span in export(trace):
        assert {key for key in span.attributes if not key.startswith("relevo.")} <= known
        operation = span.attributes[gen_ai.GEN_AI_OPERATION_NAME]
        assert operation in {name.value for name in gen_ai.GenAiOperationNameValues}
        assert span.name.startswith(f"{operation} ")


def test_errors_become_status_and_faults_and_decisions_become_events(export, trace):
    spans = export(trace, start=START)
    hung, retried = named(spans, "execute_tool explain")
    assert (hung.status.is_ok, hung.attributes["error.type"], retried.status.is_ok) == (False, "timeout", True)
    assert [(event.name, event.attributes["relevo.kind"]) for event in hung.events] == [("fault.injected", "hang")]
    assert [t / 1e9 - START.timestamp() for t in (hung.start_time, hung.end_time)] == [2, 60]
    first, second = named(spans, "invoke_agent lead/db")
    assert first.status.description == "lead ran past its limit of 1m"
    decision = second.events[0]
    assert (decision.name, decision.attributes["relevo.action"]) == ("lifecycle.decision", "resume")
    assert decision.attributes["relevo.reasons"][0].startswith("context_valid: ")


def test_a_broken_invariant_fails_the_runs_span(export, tmp_path):
    relevo.simulate("lost-morning", policy="always-resume", trace=tmp_path / "t.jsonl")
    run = export(tmp_path / "t.jsonl")[0]
    assert run.attributes["error.type"] == "invariant"
    assert run.attributes["relevo.violations"][0].startswith("no_poisoned_context: ")


def test_no_span_lies_in_the_future(export, tmp_path):
    relevo.simulate("two-weeks-old", trace=tmp_path / "t.jsonl")
    assert max(span.end_time for span in export(tmp_path / "t.jsonl")) == (tmp_path / "t.jsonl").stat().st_mtime_ns


def test_what_a_killed_run_left_open_is_marked_unfinished(export, trace):
    trace.write_text(trace.read_text().partition('"fault.injected"')[0])
    with pytest.warns(UserWarning, match="not an event"):
        spans = export(trace)
    unfinished = {span.name for span in spans if span.attributes.get("error.type") == "unfinished"}
    assert {"invoke_workflow middle-timeout", "invoke_agent lead"} <= unfinished


def test_the_file_holds_what_the_sdk_is_given(export, trace, cli, tmp_path):
    assert cli("trace", trace, "--otel", "out.jsonl").stdout == "Saved 17 spans in out.jsonl\n"
    in_file, in_sdk = saved(tmp_path / "out.jsonl"), export(trace)
    file_ids, sdk_ids = [span["spanId"] for span in in_file], [span.context.span_id for span in in_sdk]
    for ours, theirs in zip(in_file, in_sdk, strict=True):
        assert (len(bytes.fromhex(ours["traceId"])), len(bytes.fromhex(ours["spanId"]))) == (16, 8)
        assert (ours["name"], int(ours["endTimeUnixNano"])) == (theirs.name, theirs.end_time)
        assert [pair["key"] for pair in ours["attributes"]] == list(theirs.attributes)
        assert [event["name"] for event in ours["events"]] == [event.name for event in theirs.events]
        assert ours["status"].get("message") == theirs.status.description
        assert ours.get("parentSpanId") == (theirs.parent and file_ids[sdk_ids.index(theirs.parent.span_id)])


def test_runs_in_one_file_are_separate_traces(trace, cli, tmp_path):
    trace.write_text(trace.read_text() * 2)
    cli("trace", trace, "--otel", "out.jsonl")
    spans = saved(tmp_path / "out.jsonl")
    assert len({span["traceId"] for span in spans}) == 2 and len({span["spanId"] for span in spans}) == 34


def test_one_task_can_be_saved_alone(trace, cli, tmp_path):
    cli("trace", trace, "--task", "lead/web", "--otel", "out.jsonl")
    names = [span["name"] for span in saved(tmp_path / "out.jsonl")]
    assert names == ["invoke_workflow middle-timeout", "invoke_agent lead/web", *["execute_tool read_metrics"] * 2]


@pytest.mark.parametrize("value", ["null", "NaN", "1e999", '"\\ud800"', "[[1], null]", '{"a": {"b": {"c": {}}}}'])
def test_events_with_odd_fields_still_give_strict_json(trace, cli, tmp_path, value):
    lines = [
        "{" + ", ".join(f'"{k}": {json.dumps(v) if k in ("event", "t") else value}' for k, v in event.items()) + "}"
        for event in map(json.loads, trace.read_text().splitlines())
    ]
    trace.write_text("\n".join(lines))
    assert cli("trace", trace, "--otel", "out.jsonl").exit_code == 0
    request = json.loads((tmp_path / "out.jsonl").read_text(), parse_constant=pytest.fail)
    assert json.dumps(request, ensure_ascii=False).encode()


@pytest.mark.parametrize(
    ("more", "problem"),
    [(["t.jsonl"], "overwrite"), (["nowhere/out"], "nowhere/out"), (["out", "--event", "tool"], "leave out --event")],
)
def test_bad_options_are_refused_and_the_trace_is_kept(trace, cli, more, problem):
    before = trace.read_bytes()
    result = cli("trace", trace, "--otel", *more)
    assert result.exit_code == 2 and problem in result.stderr and trace.read_bytes() == before


def test_without_the_extra_the_module_imports_and_says_what_to_install(trace):
    code = "import sys; sys.modules['opentelemetry'] = None; import relevo; relevo.export_spans('t.jsonl')"
    result = subprocess.run([sys.executable, "-c", code], cwd=trace.parent, capture_output=True, text=True)
    assert result.stderr.splitlines()[-1].endswith('run: pip install ".[otel]"')
