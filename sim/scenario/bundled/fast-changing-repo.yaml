# Two sessions move an API to a new version while other people keep committing.
# Try: relevo compare fast-changing-repo
description: A workload for compare, with two sessions in a repository that changes under them
goal: Move the orders API to version 2
model:
  latency:
    tool: {median: 0.3s, p90: 13.6s, p99: 3.6m}
    model: {median: 5.7s, p90: 22.2s, p99: 1.4m}
  pause: {median: 1.4m, p90: 20.6m, p99: 13.9h}
  failures: {rate: 0.01}
  drift: 4
  flagged: 0.9
  false_flags: 0.4
  refuted: 0.3
  trust_stale: 0.5
  reread: 0.8
  mistakes: {rate: 0.002}
  prefix: {tokens: 15000, cached: 0.47}
  output: {tokens: 214}
  cache: {miss: 0.02}
tasks:
  - id: server
    steps:
      - {tool: read, source: "file:orders.py", tokens: 8000, confirms: orders, text: Orders have five endpoints}
      - {tool: read, source: "file:schema.py", tokens: 5000, confirms: schema, text: Ids are integers}
      - {tool: read, source: "file:auth.py", tokens: 4000, confirms: auth, text: Scopes are checked per route}
      - {tool: think, tokens: 1100, supposes: unused, needs: [orders], text: Nobody calls the bulk endpoint}
  - id: client
    steps:
      - {tool: read, source: "file:api.ts", tokens: 6000, confirms: api, text: Every request goes through one module}
      - {tool: read, source: "file:cart.ts", tokens: 7000, confirms: cart, text: The cart caches order ids}
      - {tool: think, tokens: 1100, supposes: opaque, needs: [cart], text: No code does sums on an id}
  - id: routes
    session: server
    after: [server]
    steps:
      - {tool: write, tokens: 2200, confirms: routes, needs: [orders, auth], text: Version 2 routes exist}
      - {tool: write, tokens: 1100, confirms: no-bulk, needs: [unused], text: The bulk endpoint is left out}
      - {tool: test, tokens: 4000, confirms: routes-ok, needs: [routes], text: The routes answer}
  - id: types
    session: client
    after: [client]
    steps:
      - {tool: write, tokens: 2200, confirms: types, needs: [api], text: The client has version 2 types}
      - {tool: write, tokens: 1100, confirms: string-ids, needs: [opaque], text: Ids are plain strings}
      - {tool: build, tokens: 4000, confirms: types-ok, needs: [types], text: The client compiles}
  - id: ids
    session: server
    after: [routes]
    steps:
      - {tool: read, source: "file:migrations.py", tokens: 3000, confirms: migrations, text: Migrations run online}
      - {tool: write, tokens: 2200, confirms: ids, needs: [schema, migrations], text: Orders have public ids}
      - {tool: test, tokens: 4000, confirms: ids-ok, needs: [ids], text: Old ids still resolve}
  - id: checkout
    session: client
    after: [types]
    steps:
      - {tool: read, source: "file:checkout.ts", tokens: 5000, confirms: flow, text: Checkout polls the order}
      - {tool: write, tokens: 2200, confirms: checkout, needs: [flow, cart], text: Checkout uses version 2}
      - {tool: test, tokens: 4000, confirms: checkout-ok, needs: [checkout], text: A test order goes through}
  - id: contract
    session: server
    after: [ids, checkout]
    steps:
      - {tool: write, tokens: 2200, confirms: contract, needs: [orders, api], text: Both sides share a contract test}
      - {tool: test, tokens: 4000, confirms: contract-ok, needs: [contract], text: The contract holds}
  - id: release
    session: server
    after: [contract]
    steps:
      - {tool: diff, tokens: 4000, confirms: diff, needs: [schema], text: Version 1 is untouched}
      - {tool: write, tokens: 1100, confirms: notes, needs: [diff], text: The release notes are written}
expect: {status: complete, confirmed: [contract-ok, notes]}
