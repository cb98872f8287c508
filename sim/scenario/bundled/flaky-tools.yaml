# Three subagents look into an outage with tools that fail in bursts, and a fourth session draws the conclusion.
# Try: relevo compare flaky-tools --sweep model.salvage=true,false
description: A workload for compare, with bulky tool output and errors that come in bursts
goal: Find why the nightly import slowed down
model:
  latency:
    tool: {median: 0.3s, p90: 13.6s, p99: 3.6m}
    model: {median: 5.7s, p90: 22.2s, p99: 1.4m}
  pause: {median: 1.4m, p90: 20.6m, p99: 13.9h}
  failures: {rate: 0.05, tools: {write: 0.292}, after_failure: 0.275}
  drift: 0.02
  flagged: 0.9
  false_flags: 0.01
  refuted: 0.3
  trust_stale: 0.5
  reread: 0.8
  mistakes: {rate: 0.002}
  prefix: {tokens: 15000, cached: 0.47}
  output: {tokens: 214}
  cache: {miss: 0.02}
  sessions: {conclude: {cache: {lifetime: 1h, write: 2, miss: 0.02}}}
tasks:
  - id: logs
    max_attempts: 5
    steps:
      - {tool: search, source: "log:import", tokens: 14000, confirms: slow-batches, text: Batches take four times as long}
      - {tool: search, source: "log:worker", tokens: 12000, confirms: restarts, text: No worker restarted}
      - {tool: search, source: "log:queue", tokens: 11000, confirms: backlog, text: The queue backs up at 02:00}
      - {tool: search, source: "log:gateway", tokens: 13000, confirms: gateway, text: The gateway is healthy}
      - {tool: count, tokens: 1100, confirms: onset, needs: [backlog], text: It began on Tuesday}
      - {tool: think, tokens: 1100, supposes: more-rows, needs: [onset], text: There are simply more rows}
  - id: database
    max_attempts: 5
    steps:
      - {tool: query, source: "db:activity", tokens: 9000, confirms: waits, text: Inserts wait on a lock}
      - {tool: query, source: "db:indexes", tokens: 7000, confirms: indexes, text: The table gained two indexes}
      - {tool: query, source: "db:vacuum", tokens: 8000, confirms: vacuum, text: Vacuum keeps up}
      - {tool: explain, source: "db:plan", tokens: 6000, confirms: scan, text: The upsert scans the table}
      - {tool: think, tokens: 1100, supposes: lock, needs: [waits], text: The backup holds the lock}
  - id: deploys
    max_attempts: 5
    steps:
      - {tool: list, source: "ci:deploys", tokens: 5000, confirms: deploys, text: Two deploys went out on Tuesday}
      - {tool: diff, source: "ci:first", tokens: 10000, confirms: first, text: The first changed only styles}
      - {tool: diff, source: "ci:second", tokens: 10000, confirms: second, text: The second changed the upsert key}
      - {tool: think, tokens: 1100, confirms: suspect, needs: [second], text: No index covers the new key}
  - id: volume
    session: logs
    after: [logs]
    max_attempts: 5
    steps:
      - {tool: query, source: "db:counts", tokens: 4000, confirms: rows, needs: [more-rows], text: Rows are up by a tenth}
      - {tool: search, source: "log:last-week", tokens: 12000, confirms: before, text: Last week's batches were even}
      - {tool: plot, tokens: 1100, confirms: jump, needs: [before, onset], text: The slowdown came in one step}
  - id: reproduce
    session: database
    after: [database, deploys]
    max_attempts: 5
    steps:
      - {tool: query, source: "db:backups", tokens: 3000, confirms: overlap, needs: [lock], text: The backup ends at 01:30}
      - {tool: bench, tokens: 5000, confirms: reproduced, needs: [scan, suspect], text: Staging is slow too}
      - {tool: bench, tokens: 5000, confirms: cured, needs: [reproduced, indexes], text: An index on the key cures it}
  - id: conclude
    after: [volume, reproduce]
    max_attempts: 5
    steps:
      - {tool: think, tokens: 1100, confirms: cause, needs: [jump, cured], text: The new upsert key has no index}
      - {tool: write, tokens: 2200, decides: fix, needs: [cause], text: Add the index concurrently}
expect: {status: complete, confirmed: [cause, fix]}
