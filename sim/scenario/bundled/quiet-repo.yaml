# One session adds a feature over eight requests, and little changes around it.
# Try: relevo compare quiet-repo
description: A workload for compare, with one long session in a repository that hardly changes
goal: Add CSV export to the reports page
model:
  latency:
    tool: {median: 0.3s, p90: 13.6s, p99: 3.6m}
    model: {median: 5.7s, p90: 22.2s, p99: 1.4m}
  pause: {median: 1.4m, p90: 20.6m, p99: 13.9h}
  failures: {rate: 0.01}
  drift: 0.02
  flagged: 0.9
  false_flags: 0.01
  refuted: 0.1
  trust_stale: 0.5
  reread: 0.8
  mistakes: {rate: 0.002}
  prefix: {tokens: 15000, cached: 0.47}
  output: {tokens: 214}
  cache: {lifetime: 1h, write: 2, miss: 0.02}
tasks:
  - id: survey
    steps:
      - {tool: read, source: "file:reports.py", tokens: 7000, confirms: reports, text: Reports are built row by row}
      - {tool: read, source: "file:models.py", tokens: 6000, confirms: models, text: Amounts are stored in cents}
      - {tool: read, source: "file:views.py", tokens: 5000, confirms: views, text: One view serves every report}
      - {tool: read, source: "file:test_reports.py", tokens: 4000, confirms: tests, text: Tests share one fixture}
  - id: design
    session: survey
    after: [survey]
    steps:
      - {tool: grep, tokens: 1100, confirms: callers, needs: [reports], text: Three places build a report}
      - {tool: think, tokens: 1100, supposes: small, needs: [models], text: A report fits in memory}
      - {tool: think, tokens: 1100, decides: plan, needs: [callers, views], text: Add a format parameter}
  - id: writer
    session: survey
    after: [design]
    steps:
      - {tool: write, tokens: 2200, confirms: writer, needs: [plan, reports, models], text: Rows are written as CSV}
      - {tool: write, tokens: 1100, confirms: buffer, needs: [small], text: The file is built in memory}
      - {tool: test, tokens: 2200, confirms: writer-ok, needs: [writer, tests], text: The writer's tests pass}
  - id: endpoint
    session: survey
    after: [writer]
    steps:
      - {tool: read, source: "file:urls.py", tokens: 2000, confirms: urls, text: Routes are named by report}
      - {tool: write, tokens: 2200, confirms: endpoint, needs: [writer, views, urls], text: The view serves CSV}
      - {tool: test, tokens: 2200, confirms: endpoint-ok, needs: [endpoint, tests], text: The view's tests pass}
  - id: money
    session: survey
    after: [endpoint]
    steps:
      - {tool: grep, tokens: 1100, confirms: rounding, needs: [models], text: Totals are rounded once}
      - {tool: write, tokens: 1100, confirms: money, needs: [rounding, reports], text: Amounts have two decimals}
      - {tool: test, tokens: 2200, confirms: money-ok, needs: [money, tests], text: The totals match the page}
  - id: button
    session: survey
    after: [money]
    steps:
      - {tool: read, source: "file:report.html", tokens: 3000, confirms: page, text: The toolbar has room}
      - {tool: write, tokens: 1100, confirms: button, needs: [page, urls, views], text: The page links to the export}
      - {tool: test, tokens: 2200, confirms: button-ok, needs: [button, tests], text: The link downloads a file}
  - id: review
    session: survey
    after: [button]
    steps:
      - {tool: diff, tokens: 4000, confirms: diff, needs: [reports, views], text: Nothing else has changed}
      - {tool: lint, tokens: 1100, confirms: lint, needs: [diff], text: The linter is content}
      - {tool: test, tokens: 2200, confirms: suite, needs: [diff, tests], text: The whole suite passes}
  - id: document
    session: survey
    after: [review]
    steps:
      - {tool: read, source: "file:manual.md", tokens: 3000, confirms: manual, text: Each report has a section}
      - {tool: write, tokens: 1100, confirms: documented, needs: [manual, endpoint, views], text: The export is described}
expect: {status: complete, confirmed: [suite, documented]}
