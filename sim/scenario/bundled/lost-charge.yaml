# The card is charged, but the reply never comes. A blind retry would charge it twice.
description: A charge whose reply is lost is reported, and never repeated
goal: Take payment for order 1042
tasks:
  - id: pay
    steps:
      - {tool: read_cart, source: "db:cart", confirms: total, text: The total is 84 euros}
      - {tool: charge_card, effect: true, confirms: charged, needs: [total], text: The card is charged}
      - {tool: send_receipt, effect: true, confirms: receipt, needs: [charged], text: The receipt is sent}
faults: ["pay:lost_reply@charge_card"]
expect: {status: partial, confirmed: [total], pending: [charged, receipt], errors: {pay: timeout}}
