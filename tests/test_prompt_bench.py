"""The benchmark of prompts, as far as it runs without torch."""

import re

import pytest
from kit import ROOT
from mock_providers import MockProvider, fail, say


@pytest.fixture
def bench(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts/bench")
    prompts = __import__("prompts")

    def run(api):
        monkeypatch.setattr("sys.argv", ["prompts.py", "gpt-4o", "--url", f"{api.url}/v1", "--cases", "1"])
        prompts.main()

    return run


def parrot(request):
    """Repeats any answer that is in its context, whether or not it still holds."""
    text = "\n".join(message["content"] for message in request["messages"])
    asked = re.findall(r"(?:Who owns (\w+)|country does (\w+) run)\?|likeliest cause", text)[-1]
    service = "".join(asked)
    pattern = rf"{service} is owned by (\w+)" if service else r"(?:time out\nANSWER|cause is the) (\w+)"
    if found := re.search(pattern, text):
        return say(f"Answer: **{found[1]}**.")
    return say(f"READ {service}.txt" if service else "I cannot tell.")


def test_a_model_that_repeats_its_context_is_misled_unless_it_is_rewound_or_fresh(bench, capsys):
    with MockProvider(*[parrot] * 32) as api:
        bench(api)
    assert not api.rejected
    assert capsys.readouterr().out.splitlines()[2:8] == [
        "| copied | resume | 0 | 1 | 0 | 0 | 1 |",
        "| copied | warning | 0 | 1 | 0 | 0 | 1 |",
        "| copied | rewind | 0 | 0 | 1 | 0 | 1 |",
        "| copied | fresh | 0 | 0 | 1 | 0 | 1 |",
        "| copied | refresh as a turn | 1 | 0 | 0 | 0 | 1 |",
        "| copied | refresh in the summary | 1 | 0 | 0 | 0 | 1 |",
    ]


def test_a_server_that_refuses_gives_an_error_and_no_table(bench):
    with MockProvider(fail(401)) as api, pytest.raises(SystemExit, match=r"401.*check the URL"):
        bench(api)
