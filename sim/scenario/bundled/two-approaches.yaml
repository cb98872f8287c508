# Each approach runs in its own fork. The winner joins the main line; the loser leaves one line.
description: Tuning a query against rewriting the data layer, in forks
goal: Make the orders page fast
tasks:
  - id: profile
    steps:
      - {tool: profiler, source: "file:orders.sql", confirms: slow-query, text: One query takes 8 s of the 9}
  - id: speed-up
    session: profile
    after: [profile]
    alternatives:
      - id: tune-query
        score: 0.9
        steps:
          - {tool: explain, confirms: full-scan, needs: [slow-query], text: It scans every order}
          - {tool: benchmark, takes: 30s, confirms: index, needs: [full-scan], text: An index brings it to 35 ms}
      - id: rewrite-layer
        score: 0.4
        steps:
          - {tool: sketch, takes: 2m, supposes: orm, needs: [slow-query], text: The ORM is at fault}
          - {tool: benchmark, takes: 30s, confirms: raw-sql, text: Raw SQL still takes 7 s}
  - id: ship
    session: profile
    after: [speed-up]
    steps:
      - {tool: migrate, effect: true, confirms: shipped, text: The faster query is live}
expect: {status: complete, decisions: {speed-up: fork}, confirmed: [shipped]}
