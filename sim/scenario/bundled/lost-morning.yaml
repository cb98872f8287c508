# Yesterday's session blamed the auth module. Overnight that was disproved.
# Resumed, the agent spends three hours on the wrong fix: try --policy always-resume.
description: A refuted conclusion about the auth module must not cost the next morning
goal: Find why checkout fails
constraints: [Never write to the production database]
tasks:
  - id: debug
    steps:
      - {tool: read_log, source: "file:app.log", confirms: http-500, text: Checkout answers 500 at peak}
      - {tool: read_file, source: "file:auth.py", supposes: auth, needs: [http-500], text: Tokens expire early}
      - {tool: plan, decides: patch, needs: [auth], text: Rewrite the refresh}
  - id: fix
    session: debug
    after: [debug]
    timeout: 6h
    steps:
      - {tool: edit_auth, takes: 2h, confirms: patched, needs: [patch], text: Refresh rewritten}
      - {tool: load_test, takes: 1h, confirms: tested, needs: [patched], text: Patch tested}
      - {tool: inspect_pool, takes: 5m, confirms: pool, needs: [http-500], text: The connection pool runs dry}
events:
  - {after_round: 1, refute: auth, why: it fails with auth off too}
  - {after_round: 1, pause: 14h}
expect: {status: complete, decisions: {fix: fresh_summary}, confirmed: [pool], discarded: [auth]}
