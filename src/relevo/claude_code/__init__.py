"""Tells whether a Claude Code session is safe to resume, from its transcript. It never writes to a file.

Each step imports only those before it:

    transcript/     finds the file, and picks the rows that are in the model's context
    staleness/      works out what the agent saw of each file, and compares that with the disk
    requests        tells what the user said from what the CLI wrote
    timeline        notes when each thing happened
    conversation    goes through one agent's rows, in order
    saved_session   joins these for one session; `hook` needs no more, so up to here only the standard library is used
    importer        turns the session into claims and flags
    handover        words what a new session needs, which `layout` fits into lines
    rewind          finds the last point at which the session held nothing stale
    check           asks the policy, and builds the `command` to run
"""
