"""Tells whether a Claude Code session is safe to resume, from its transcript. It never writes to a file.

Each step imports only those before it:

    transcript/     finds the file, and picks the rows that are in the model's context
    staleness/      works out what the agent saw of each file, and compares that with the disk
    remarks         what the agent said, and which of it may be stale
    user_words      what the user said, told apart from what the CLI wrote
    activity        goes through one agent's rows, in order
    saved_session   joins these for one session and its subagents; `hook` needs no more
    findings        what may be handed on, and what must be withheld
    handover        words that for a new session
    rewind          finds the last point at which the session held nothing stale
    check           asks the policy, and builds the `command` to run
"""
