# Nothing changed over lunch, so all of the context is still good.
description: A pause in which nothing changes, so the session rightly resumes
goal: Add pagination to the orders endpoint
tasks:
  - id: study
    steps:
      - {tool: read_file, source: "file:orders.py", tokens: 3000, confirms: no-limit, text: The query has no limit}
      - {tool: plan, decides: cursor, needs: [no-limit], text: Page by cursor on the order id}
  - id: build
    session: study
    after: [study]
    steps:
      - {tool: write_code, takes: 3m, confirms: paged, needs: [cursor], text: The endpoint returns pages of 50}
events:
  - {after_round: 1, pause: 1h}
expect: {status: complete, correct: true, decisions: {build: resume}}
