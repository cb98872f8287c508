# The third call hangs. Two findings still reach the coordinator, and the retry makes only that call.
description: A tool times out midway, and what was confirmed is kept
goal: Find the cause of the latency spike
tasks:
  - id: logs
    timeout: 30s
    steps:
      - {tool: search_logs, takes: 4s, confirms: onset, text: It began at 14:02}
      - {tool: search_logs, takes: 4s, confirms: region, text: Only eu-west is affected}
      - {tool: fetch_traces, takes: 6s, confirms: slow-hop, text: The time goes to the tax service}
  - id: deploys
    steps:
      - {tool: list_deploys, takes: 2s, confirms: deploy, text: The tax service was deployed at 14:00}
faults: ["logs:hang@fetch_traces"]
expect: {status: complete, errors: {logs: timeout}, confirmed: [onset, region, slow-hop]}
