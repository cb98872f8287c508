"""A scripted reply in each API's wire format.

`whole` gives the JSON body. `stream` gives two lists of events: the content, and the ending that a cut stream lacks.
"""

import json
import uuid


def _new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex[:24]}"


def _json(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


_ANTHROPIC_ERRORS = {401: "authentication_error", 402: "billing_error", 403: "permission_error"}
_ANTHROPIC_ERRORS |= {404: "not_found_error", 413: "request_too_large", 429: "rate_limit_error"}
_ANTHROPIC_ERRORS |= {500: "api_error", 504: "timeout_error", 529: "overloaded_error"}


class Anthropic:
    def error(self, error):
        name = error.type or _ANTHROPIC_ERRORS.get(error.status, "invalid_request_error")
        return {"type": "error", "error": {"type": name, "message": error.message}}

    error_event = error

    def whole(self, request, reply):
        content = [{"type": "text", "text": reply.text}] if reply.text else []
        for name, arguments in reply.calls:
            # Arguments that are not yet JSON can be seen only in a stream.
            parsed = {} if isinstance(arguments, str) else arguments
            content.append({"type": "tool_use", "id": _new_id("toolu"), "name": name, "input": parsed})
        stops = {None: "tool_use" if reply.calls else "end_turn", "length": "max_tokens", "filter": "refusal"}
        return {
            "type": "message",
            "id": _new_id("msg"),
            "model": request["model"],
            "role": "assistant",
            "content": content,
            "stop_reason": stops.get(reply.stop, reply.stop),
            "stop_sequence": None,
            "usage": {
                "input_tokens": reply.input_tokens - reply.cached_tokens,
                "cache_read_input_tokens": reply.cached_tokens,
                "cache_creation_input_tokens": 0,
                "output_tokens": reply.output_tokens,
            },
        }

    def stream(self, request, reply):
        message = self.whole(request, reply)
        opening = message | {"content": [], "stop_reason": None, "usage": message["usage"] | {"output_tokens": 0}}
        events = [{"type": "message_start", "message": opening}]
        arguments = (_json(arguments) for _, arguments in reply.calls)
        for index, block in enumerate(message["content"]):
            if block["type"] == "text":
                blank, delta = {"text": ""}, {"type": "text_delta", "text": reply.text}
            else:
                blank, delta = {"input": {}}, {"type": "input_json_delta", "partial_json": next(arguments)}
            events.append({"type": "content_block_start", "index": index, "content_block": block | blank})
            events.append({"type": "content_block_delta", "index": index, "delta": delta})
            events.append({"type": "content_block_stop", "index": index})
        last_block_stop = [events.pop()] if message["content"] else []
        stop = {"stop_reason": message["stop_reason"], "stop_sequence": None}
        totals = {"type": "message_delta", "delta": stop, "usage": message["usage"]}
        return events, [*last_block_stop, totals, {"type": "message_stop"}]


class Chat:
    def error(self, error):
        name = "server_error" if error.status >= 500 else "invalid_request_error"
        code = error.code
        if error.status == 429:
            name, code = "requests", code or "rate_limit_exceeded"
        return {"error": {"type": error.type or name, "code": code, "message": error.message, "param": None}}

    error_event = error

    def whole(self, request, reply):
        message = {"role": "assistant", "content": reply.text}
        if reply.stop == "refusal":
            message |= {"content": None, "refusal": reply.text or "I cannot help with that."}
        for name, arguments in reply.calls:
            call = {
                "type": "function",
                "id": _new_id("call"),
                "function": {"name": name, "arguments": _json(arguments)},
            }
            message.setdefault("tool_calls", []).append(call)
        stops = {None: "tool_calls" if reply.calls else "stop", "filter": "content_filter", "refusal": "stop"}
        return {
            "object": "chat.completion",
            "id": _new_id("chatcmpl"),
            "model": request["model"],
            "created": 1,
            "choices": [{"index": 0, "message": message, "finish_reason": stops.get(reply.stop, reply.stop)}],
            "usage": {
                "prompt_tokens": reply.input_tokens,
                "prompt_tokens_details": {"cached_tokens": reply.cached_tokens},
                "completion_tokens": reply.output_tokens,
                "total_tokens": reply.input_tokens + reply.output_tokens,
            },
        }

    def stream(self, request, reply):
        completion = self.whole(request, reply)
        [choice] = completion["choices"]
        blank = completion | {"object": "chat.completion.chunk", "choices": [], "usage": None}

        def chunk(delta, finish_reason=None):
            return blank | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

        calls = choice["message"].pop("tool_calls", ())
        events = [chunk(choice["message"])]
        events += [chunk({"tool_calls": [{"index": index, **call}]}) for index, call in enumerate(calls)]
        ending = [chunk({}, choice["finish_reason"])]
        if (request.get("stream_options") or {}).get("include_usage"):
            ending.append(blank | {"usage": completion["usage"]})
        return events, [*ending, "[DONE]"]


class Responses:
    error = Chat.error

    def error_event(self, error):
        details = self.error(error)["error"]
        return {"type": "error", "sequence_number": 1000, "error": details}

    def whole(self, request, reply):
        parts = [{"type": "output_text", "text": reply.text, "annotations": []}] if reply.text else []
        if reply.stop == "refusal":
            parts = [{"type": "refusal", "refusal": reply.text or "I cannot help with that."}]
        output = [{"type": "message", "id": _new_id("msg"), "role": "assistant", "content": parts}] if parts else []
        for name, arguments in reply.calls:
            ids = {"id": _new_id("fc"), "call_id": _new_id("call")}
            output.append({"type": "function_call", "name": name, "arguments": _json(arguments), **ids})
        reasons = {"length": "max_output_tokens", "filter": "content_filter", "refusal": None}
        reason = reasons.get(reply.stop, reply.stop)
        status = "incomplete" if reason else "completed"
        return {
            "object": "response",
            "id": _new_id("resp"),
            "model": request["model"],
            "created_at": 1,
            "status": status,
            "error": None,
            "incomplete_details": {"reason": reason} if reason else None,
            "output": [item | {"status": status} for item in output],
            "text": {"format": {"type": "text"}},
            "tools": [],
            "tool_choice": "auto",
            "parallel_tool_calls": True,
            "usage": {
                "input_tokens": reply.input_tokens,
                "input_tokens_details": {"cached_tokens": reply.cached_tokens, "cache_write_tokens": 0},
                "output_tokens": reply.output_tokens,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": reply.input_tokens + reply.output_tokens,
            },
        }

    def stream(self, request, reply):
        response = self.whole(request, reply)
        opening = response | {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
        events = [{"type": "response.created", "response": opening}]
        for index, item in enumerate(response["output"]):
            blank = {"content": []} if item["type"] == "message" else {"arguments": ""}
            started = item | blank | {"status": "in_progress"}
            events.append({"type": "response.output_item.added", "output_index": index, "item": started})
            events += [event | {"output_index": index, "item_id": item["id"]} for event in self._deltas(item)]
            events.append({"type": "response.output_item.done", "output_index": index, "item": item})
        events.append({"type": f"response.{response['status']}", "response": response})
        events = [event | {"sequence_number": number} for number, event in enumerate(events)]
        split = -2 if response["output"] else -1
        return events[:split], events[split:]

    def _deltas(self, item):
        if item["type"] == "function_call":
            return [{"type": "response.function_call_arguments.delta", "delta": item["arguments"]}]
        [part] = item["content"]
        key = "refusal" if part["type"] == "refusal" else "text"
        events = [
            {"type": "response.content_part.added", "part": part | {key: ""}},
            {"type": f"response.{part['type']}.delta", "delta": part[key], "logprobs": []},
        ]
        if key == "refusal":
            events.append({"type": "response.refusal.done", "refusal": part[key]})
        return [event | {"content_index": 0} for event in events]


FORMATS = {"anthropic": Anthropic(), "chat": Chat(), "responses": Responses()}
