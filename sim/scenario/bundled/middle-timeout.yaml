# One worker finishes, one hangs and one crashes. Then their own coordinator runs out of time.
# All five findings reach the top, and the error names the call that hung.
description: A middle coordinator times out, and its workers' findings still reach the top
goal: Review the incident
tasks:
  - id: lead
    timeout: 1m
    subtasks:
      - id: web
        steps:
          - {tool: read_metrics, confirms: errors, text: Errors rose to 12%}
          - {tool: read_metrics, confirms: traffic, text: Traffic was normal}
      - id: db
        steps:
          - {tool: query, confirms: locks, text: Lock waits tripled}
          - {tool: query, confirms: table, text: All of them are on the invoices table}
          - {tool: explain, takes: 5s, confirms: blocker, text: A migration holds the lock}
      - id: queue
        steps:
          - {tool: read_queue, confirms: backlog, text: "40,000 jobs are waiting"}
          - {tool: sample_jobs, confirms: retries, text: Most are retries}
faults: ["lead/db:hang@explain", "lead/queue:crash@2"]
expect: {status: complete, errors: {lead: timeout, lead/queue: crash}}
