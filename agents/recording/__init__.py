"""Recording a task's calls or a program's requests in a real run, and answering a replay from that."""

from relevo.agents.recording.loading import Recording, load_program, load_recording, recording_path
from relevo.agents.recording.recorder import Recorder
from relevo.agents.recording.replay import TaskReplay
from relevo.agents.recording.retries import CUT_OFF, GO_ON
from relevo.agents.recording.scrubbing import scrub_request
from relevo.agents.recording.subprocess_replay import replayed_subprocesses

__all__ = [
    "CUT_OFF",
    "GO_ON",
    "Recorder",
    "Recording",
    "TaskReplay",
    "load_program",
    "load_recording",
    "recording_path",
    "replayed_subprocesses",
    "scrub_request",
]
