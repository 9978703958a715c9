"""Cancels each order that is not paid within 30 minutes. Orders are keyed by their id, and payments by anything.

kafkasup start examples.unpaid_orders:app -g unpaid-orders
"""

import os
from datetime import timedelta

from kafkasup import App, Context, Record, State, Timer

TO_PAY_S = float(os.environ.get("SECONDS_TO_PAY", 1800))

app = App()
paid_at = State("paid-at", int, ttl=timedelta(days=30))


@app.handler("new-orders", state=paid_at)
def placed(record: Record, context: Context[int]) -> None:
    context.set_timer("unpaid", after=TO_PAY_S)


@app.handler("order-payments", decode="json", state=paid_at, key=lambda record: record.data["order"])
def paid(record: Record, context: Context[int]) -> None:
    """Two topics have no order between them. In a backlog this may come before its order, or a timer due earlier."""
    context.state = min(record.timestamp, context.state or record.timestamp)


@app.on_timer(paid_at)
def unpaid(timer: Timer, context: Context[int]) -> None:
    if context.state is None or context.state >= timer.due:
        context.send("cancelled-orders", "unpaid", key=timer.key, encode="text")
    context.state = None
