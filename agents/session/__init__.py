"""The verbs of a session: observe, claim, flag, decide, fork and summarise. All are synchronous."""

from relevo.agents.session.decisions import (
    as_possible,
    ask,
    decide,
    decide_on,
    policy_name,
    resolve_policy,
    with_causes,
)
from relevo.agents.session.failure import AttemptFailure, diagnose, message_of, oldest_innermost
from relevo.agents.session.files import FileVersions, file_version, is_file_version, path_in
from relevo.agents.session.handle import SessionHandle, names
from relevo.agents.session.handover import Handover, hand_down, hand_up
from relevo.agents.session.lifecycle import Lifecycle, set_constraints
from relevo.agents.session.observations import (
    MAX_ANSWER_CHARS,
    MAX_ARGUMENT_CHARS,
    MAX_REFRESH_CHARS,
    MAX_RESULT_CHARS,
    as_text,
    excerpt,
    shortened,
    stale_reads,
)
from relevo.agents.session.outcomes import abandon, conclude, has_work, latest_outcomes, stale_answers
from relevo.agents.session.pending import UNFINISHED
from relevo.agents.session.sources import Versions, check_version, distrust_unchecked, source_name, version_of
from relevo.agents.session.summary import Summarizer, standing_claims, summarize_run
from relevo.agents.session.summary_text import is_summary_line

__all__ = [
    "MAX_ANSWER_CHARS",
    "MAX_ARGUMENT_CHARS",
    "MAX_REFRESH_CHARS",
    "MAX_RESULT_CHARS",
    "UNFINISHED",
    "AttemptFailure",
    "FileVersions",
    "Handover",
    "Lifecycle",
    "SessionHandle",
    "Summarizer",
    "Versions",
    "abandon",
    "as_possible",
    "as_text",
    "ask",
    "check_version",
    "conclude",
    "decide",
    "decide_on",
    "diagnose",
    "distrust_unchecked",
    "excerpt",
    "file_version",
    "hand_down",
    "hand_up",
    "has_work",
    "is_file_version",
    "is_summary_line",
    "latest_outcomes",
    "message_of",
    "names",
    "oldest_innermost",
    "path_in",
    "policy_name",
    "resolve_policy",
    "set_constraints",
    "shortened",
    "source_name",
    "stale_answers",
    "stale_reads",
    "standing_claims",
    "summarize_run",
    "version_of",
    "with_causes",
]
