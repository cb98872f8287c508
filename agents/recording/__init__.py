"""Recording the calls of a real run, and answering a simulated run's calls from that. Each is one stage."""

from relevo.agents.recording.conversation import CUT_OFF, GO_ON
from relevo.agents.recording.format import Recording, load_recording
from relevo.agents.recording.recorder import Recorder
from relevo.agents.recording.replay import Replay

__all__ = ["CUT_OFF", "GO_ON", "Recorder", "Recording", "Replay", "load_recording"]
