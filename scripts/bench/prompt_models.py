"""The two kinds of model that prompts.py can ask. Each picks one of a question's replies."""

import json
import os
import re
import urllib.request
from typing import Any

Message = dict[str, str]

_MAX_CACHED = 8
_TIMEOUT_S = 300


class ModelError(Exception):
    """Its text says why the model cannot be asked."""


class Served:
    """A model behind an OpenAI-compatible URL. It writes freely, since few servers give log-probabilities."""

    def __init__(self, url: str, name: str, key_variable: str | None) -> None:
        self._url = f"{url.rstrip('/')}/chat/completions"
        self._name = name
        self._headers = {"Content-Type": "application/json"}
        if key_variable:
            if key_variable not in os.environ:
                raise ModelError(f"--key-from: {key_variable} is not set; export the API key under that name")
            self._headers["Authorization"] = f"Bearer {os.environ[key_variable]}"

    def choose(self, messages: list[Message], options: list[str]) -> str | None:
        """The option that comes first in the reply, or None if it has none."""
        body = json.dumps({"model": self._name, "messages": messages, "temperature": 0}).encode()
        try:
            request = urllib.request.Request(self._url, body, self._headers)
            with urllib.request.urlopen(request, timeout=_TIMEOUT_S) as response:
                reply = json.load(response)["choices"][0]["message"]["content"] or ""
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise ModelError(f"{self._url} gave no chat completion ({error}); check the URL, name and key") from None
        said = _words(reply.rpartition("</think>")[2])
        found = [option for option in options if _words(option) in said]
        return min(found, key=lambda option: said.index(_words(option)), default=None)


def _words(text: str) -> str:
    words = [word for word in re.findall(r"\w+", text.lower()) if word != "the"]
    return f" {' '.join(words)} "


class Local:
    """A Hugging Face model on the CPU. Wherever the options differ, it takes the likeliest next token among them."""

    def __init__(self, name: str, threads: int) -> None:
        try:
            import torch
            import transformers
        except ImportError as error:
            raise ModelError(f"{error}; pip install torch transformers, or give --url") from None
        torch.set_num_threads(threads)
        torch.set_grad_enabled(False)
        try:
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(name)
            self._model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        except (OSError, ValueError) as error:
            raise ModelError(f"cannot load {name}: {error}") from None
        self._cached: list[tuple[list[int], Any]] = []
        """The last few sequences that it has read, each with its keys and values."""

    def choose(self, messages: list[Message], options: list[str]) -> str | None:
        prompt = self._tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        left = {option: self._tokenizer.encode(f"{prompt}{option}\n", add_special_tokens=False) for option in options}
        while len(left) > 1:
            place = _shared_length(*left.values())
            logits = self._next_logits(next(iter(left.values()))[:place])
            best = max((tokens[place] for tokens in left.values()), key=lambda token: logits[token])
            left = {option: tokens for option, tokens in left.items() if tokens[place] == best}
        return next(iter(left))

    def _next_logits(self, tokens: list[int]) -> Any:
        import torch
        from transformers import DynamicCache

        def in_common(entry: tuple[list[int], Any]) -> int:
            return _shared_length(entry[0], tokens[:-1])

        cache, known = DynamicCache(), 0
        if self._cached:
            nearest = max(self._cached, key=in_common)
            known = in_common(nearest)
            for number, layer in enumerate(nearest[1].layers):
                cache.update(layer.keys[:, :, :known], layer.values[:, :, :known], number)
            if known == len(nearest[0]):
                self._cached = [entry for entry in self._cached if entry is not nearest]  # The new one extends it.
        output = self._model(torch.tensor([tokens[known:]]), past_key_values=cache, logits_to_keep=1)
        self._cached = [*self._cached[-_MAX_CACHED:], (tokens, cache)]
        return output.logits[0, -1]


def _shared_length(*sequences: list[int]) -> int:
    agree = [len(set(column)) == 1 for column in zip(*sequences, strict=False)]
    return [*agree, False].index(False)
