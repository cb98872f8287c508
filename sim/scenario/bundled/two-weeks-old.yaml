# No flag was raised, but nobody was watching either. Past max_age, old tool output is left behind.
description: A session two weeks old starts again from its summary
goal: Upgrade the payments library
policy: {max_age: 7d}
tasks:
  - id: audit
    steps:
      - {tool: grep, source: "dir:src", tokens: 12000, confirms: callers, text: Nine modules call the old client}
  - id: upgrade
    session: audit
    after: [audit]
    steps:
      - {tool: rewrite, takes: 8m, confirms: upgraded, needs: [callers], text: All nine use the new client}
events:
  - {after_round: 1, pause: 2 weeks}
expect: {status: complete, decisions: {upgrade: fresh_summary}}
