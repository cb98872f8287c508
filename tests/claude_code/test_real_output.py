"""The shapes in which the bundled CLI records shell output, searches and endings."""

import subprocess

import transcript_kit
from mock_claude import MockAPI, Reply, isolated_environment, use

TEXT = "\n  one\n\ttwo  \r\n\nfour " + "x" * 600 + "\nfive\n\n"


def test_what_the_real_tools_print_is_compared(tmp_path):
    project = tmp_path / "shop"
    (project / "sub").mkdir(parents=True)
    calls = {
        "sed": use("Bash", command="sed -n '1,4p' sed"),
        "numbered": use("Bash", command="cat -n numbered"),
        "nl": use("Bash", command="nl -ba nl | head -3"),
        "rg": use("Bash", command="rg -n -C1 two rg"),
        "head": use("Bash", command="cd sub && head -3 ../head && cd .."),
        "one": use("Grep", pattern="two", path="one", output_mode="content", context=2),
        "many": use("Grep", pattern="o", glob="many", output_mode="content", head_limit=2),
        "scratch": use("Read", file_path="scratch"),
    }
    for name in calls:
        (project / name).write_bytes(TEXT.encode())
    with MockAPI() as api:
        api.script(use("Bash", command="pwd"), Reply(), Reply(), when="SILENT")
        silent = use("Agent", description="Silent", prompt="SILENT", run_in_background=False)
        api.script(*calls.values(), use("Bash", command="rm scratch && false"), silent)
        command = ["claude", "-p", "Look", "--permission-mode", "acceptEdits", "--allowedTools", "Bash,Read,Grep"]
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "check": True, "timeout": 120}
        subprocess.run(command, env=isolated_environment(tmp_path, api), cwd=project, **options)
    [transcript] = tmp_path.glob("config/projects/*/*.jsonl")
    names = ["head", "many", "nl", "numbered", "one", "rg", "sed"]
    check = transcript_kit.check(transcript)
    assert (check.changed, check.unchanged) == ([], names)
    assert [outcome.error.message for outcome in check.unfinished_subagents] == ["its report was empty"]
    for name in names:
        (project / name).write_bytes(TEXT.replace("two", "twos").encode())
    assert transcript_kit.check(transcript).changed == names
