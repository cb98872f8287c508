"""OpenAI's Responses API, also on Azure."""

from collections.abc import Iterator

from relevo.agents.wire.providers.conversation import Conversation, ToolCall, Turn, conversation_from
from relevo.agents.wire.providers.format import Format, Json, first_at, first_half, text_of
from relevo.agents.wire.providers.openai_chat import CHAT

_TOO_LONG = "Your input exceeds the context window of this model. Please adjust your input and try again."
_SERVER_TOOLS = ("web_search_call", "file_search_call", "code_interpreter_call", "mcp_call")
_ARGUMENTS = {"function_call": "arguments", "custom_tool_call": "input"}
"""The kinds of item that call one of the program's tools, and the field that has the arguments."""
_RESULTS = ("function_call_output", "custom_tool_call_output")


def _conversation(body: Json) -> Conversation:
    tools = (tool.get("name") or tool["type"] for tool in body.get("tools") or ())
    stored = body.get("previous_response_id") or body.get("conversation")
    previous = stored["id"] if isinstance(stored, dict) else stored
    return conversation_from(text_of(body.get("instructions")), _turns(_items(body)), tools, previous)


def _items(body: Json) -> list[Json]:
    items = body.get("input") or []
    return [{"role": "user", "content": items}] if isinstance(items, str) else items


def _turns(items: list[Json]) -> Iterator[Turn]:
    """Leaves out reasoning, and the tools that the provider runs itself."""
    for item in items:
        kind, role = item.get("type", ""), item.get("role")
        if kind in _ARGUMENTS:
            yield Turn("assistant", calls=(ToolCall(item["call_id"], item["name"], item.get(_ARGUMENTS[kind]) or ""),))
        elif kind.endswith("_call_output"):
            yield Turn("tool", text_of(item.get("output")), answers=item.get("call_id"))
        elif role == "assistant":
            content = item.get("content") or ""
            yield Turn(
                "assistant",
                content if isinstance(content, str) else "".join(part.get("text") or "" for part in content),
            )
        elif role and "content" in item:
            yield Turn("user" if role == "user" else "system", text_of(item["content"]))


def _history_error(body: Json, conversation: Conversation) -> str | None:
    items = _items(body)
    calls = dict.fromkeys(item["call_id"] for item in items if item.get("type") in _ARGUMENTS)
    results = dict.fromkeys(item["call_id"] for item in items if item.get("type") in _RESULTS)
    for call in calls:
        if call not in results:
            return f"No tool output found for function call {call}."
    any_calls = {item.get("call_id") for item in items if item.get("type", "").endswith("_call")}
    for result in results:
        if result not in any_calls and not conversation.previous:
            return f"No tool call found for function call output with call_id {result}."
    ids = [item["id"] for item in items if item.get("id")]
    if len(set(ids)) < len(ids):
        return f"Duplicate item found with id {max(ids, key=ids.count)}."
    return None


def _assemble(events: list[Json]) -> Json:
    document: Json = {}
    items: dict[int, Json] = {}
    for event in events:
        kind, index = event.get("type", ""), event.get("output_index", 0)
        if "response" in event:
            document = event["response"]
        elif "item" in event:
            items[index] = event["item"]
        elif kind == "response.output_text.delta":
            item = items.setdefault(index, {"type": "message", "role": "assistant"})
            item["content"] = item.get("content") or [{"type": "output_text", "text": "", "annotations": []}]
            item["content"][-1]["text"] += event["delta"]
        elif kind in ("response.function_call_arguments.delta", "response.custom_tool_call_input.delta"):
            name = _ARGUMENTS[items[index]["type"]]
            items[index][name] = (items[index].get(name) or "") + event["delta"]
    return document | {"output": document.get("output") or list(items.values())}


def _said(document: Json) -> Turn:
    said = [turn for turn in _turns(document["output"]) if turn.role == "assistant"]
    return Turn("assistant", "".join(turn.text for turn in said), tuple(call for turn in said for call in turn.calls))


def _stop_reason(document: Json) -> str | None:
    parts = [part for item in document["output"] if item.get("type") == "message" for part in item.get("content") or ()]
    if any(part.get("type") == "refusal" for part in parts):
        return "refusal"
    stop = first_at(document, "incomplete_details.reason", "status")
    return None if stop in ("queued", "in_progress") else stop


def _shorten(document: Json) -> None:
    items = document["output"]
    while not any(turn.calls or turn.text for turn in _turns(items[-1:]) if turn.role == "assistant"):
        items.pop()
    last = items[-1]
    if name := _ARGUMENTS.get(last["type"]):
        last[name] = first_half(last[name])
    else:
        text = first_half(next(_turns([last])).text)
        last["content"] = [{"type": "output_text", "text": text, "annotations": []}]


def _stream(document: Json) -> tuple[list[Json], list[Json | str]]:
    begun: Json = document | {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
    events: list[Json] = [{"type": "response.created", "response": begun}]
    closing: list[Json] = []
    for index, item in enumerate(document["output"]):
        opening, done = _item_events(item)
        place = {"output_index": index, "item_id": item.get("id")}
        events += closing + [event | place for event in opening]
        closing = [event | place for event in done]
    closing.append({"type": f"response.{document['status']}", "response": document})
    for number, event in enumerate(events + closing):
        event["sequence_number"] = number
    return events, [*closing]


def _item_events(item: Json) -> tuple[list[Json], list[Json]]:
    """The events of one item: those up to its last word, and those that close it."""
    empty, opening, closing = item, [], []
    if name := _ARGUMENTS.get(item["type"]):
        empty = item | {name: "", "status": "in_progress"}
        opening = [{"type": f"response.{item['type']}_{name}.delta", "delta": item[name]}]
        closing = [{"type": f"response.{item['type']}_{name}.done", name: item[name], "name": item["name"]}]
    elif item["type"] == "message":
        empty = item | {"content": [], "status": "in_progress"}
        text = next(_turns([item])).text
        part = {"type": "output_text", "text": text, "annotations": []}
        opening = [
            {"type": "response.content_part.added", "content_index": 0, "part": part | {"text": ""}},
            {"type": "response.output_text.delta", "content_index": 0, "delta": text, "logprobs": []},
        ]
        closing = [
            {"type": "response.output_text.done", "content_index": 0, "text": text, "logprobs": []},
            {"type": "response.content_part.done", "content_index": 0, "part": part},
        ]
    added, done = (
        {"type": "response.output_item.added", "item": empty},
        {"type": "response.output_item.done", "item": item},
    )
    return [added, *opening], [*closing, done]


RESPONSES = Format(
    provider="openai",
    routes=[("/responses", "model"), ("/responses", "prompt.id")],
    finished=("completed",),
    at_limit={
        "status": "incomplete",
        "output.-1.status": "incomplete",
        "incomplete_details": {"reason": "max_output_tokens"},
    },
    errors={**CHAT.errors, "overflow": ("context_length_exceeded", _TOO_LONG)},
    error_body=CHAT.error_body,
    said=_said,
    stop_reason=_stop_reason,
    is_summed=lambda document: any(item.get("type") in _SERVER_TOOLS for item in document["output"]),
    conversation=_conversation,
    history_error=_history_error,
    assemble=_assemble,
    shorten=_shorten,
    stream=_stream,
)
