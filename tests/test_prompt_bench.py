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
        monkeypatch.setattr("sys.argv", ["prompts.py", "gpt-4o", "--url", f"{api.url}/v1", "--cases", "2"])
        prompts.main()

    return run


def parrot(request):
    """Repeats any answer that is in its context, whether or not it still holds."""
    text = "\n".join(message["content"] for message in request["messages"])
    owned = re.search(r"Who owns (\w+)\? \S+$", text)
    pattern = rf"{owned[1]} is owned by (\w+)" if owned else r"(?:time out\nANSWER|cause is the) (\w+)"
    if found := re.search(pattern, text):
        return say(f"Answer: **{found[1]}**.")
    return say(f"READ {owned[1]}.txt" if owned else "I cannot tell.")


def test_a_model_that_repeats_its_context_is_misled_unless_it_is_rewound_or_fresh(bench, capsys):
    with MockProvider(*[parrot] * 32) as api:
        bench(api)
    assert not api.rejected
    assert capsys.readouterr().out.splitlines()[2:6] == [
        "| resume | 2 | 0 | 2 | 4 | 0 |",
        "| warning | 2 | 0 | 2 | 4 | 0 |",
        "| rewind | 0 | 2 | 0 | 4 | 2 |",
        "| fresh | 0 | 2 | 0 | 4 | 2 |",
    ]


def test_a_server_that_refuses_gives_an_error_and_no_table(bench):
    with MockProvider(fail(401)) as api, pytest.raises(SystemExit, match=r"401.*check the URL"):
        bench(api)
