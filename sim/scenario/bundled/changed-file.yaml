# Only what rested on the changed file is done again. The finding about the log stands.
description: A changed file reopens only the work that rested on it
goal: Explain why users are logged out
tasks:
  - id: investigate
    steps:
      - {tool: read_log, source: "file:app.log", confirms: logouts, text: Logouts cluster after each deploy}
      - {tool: read_file, source: "file:settings.py", confirms: store, text: Sessions are kept in memory}
      - {tool: reason, confirms: cause, needs: [logouts, store], text: A deploy empties the session store}
events:
  - {after_round: 1, change: "file:settings.py"}   # add `flagged: false` and the engine is fooled
expect: {status: complete, correct: true, decisions: {investigate: fresh_summary}}
