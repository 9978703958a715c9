"""Charges orders, and cancels those that stay unpaid.

kafkasup start examples.shop.worker:app -g shop
"""

import os

from examples.shop.data import COMMANDS, EVENTS, Charge, Command, Event, Order, outbox, sessions
from kafkasup import App, Context, Record, State, Timer
from kafkasup.stores import IdTable

TO_PAY_S = float(os.environ.get("SECONDS_TO_PAY", 15))

app = App()
app.relay(outbox)
unpaid = State("unpaid", bool)


@app.handler(COMMANDS, decode=Command, store=IdTable(sessions, id=lambda record: record.data.id))
async def carry_out(record: Record[Command], context: Context) -> None:
    """The charge, the order's status and the event commit together, once."""
    command, session = record.data, context.connection
    order = await session.get_one(Order, command.order)
    if order.status in ("paid", "cancelled"):
        return
    order.status = "cancelled" if command.card is None else "paid" if command.card == "good" else "unpaid"
    if order.status == "paid":
        session.add(Charge(id=command.id, order=order.id, cents=order.cents))
    context.send(EVENTS, Event(order.id, order.item, order.status), key=order.id)


@app.handler(EVENTS, decode=Event, state=unpaid)
def watch(record: Record[Event], context: Context[bool]) -> None:
    if record.data.status != "unpaid":
        context.cancel_timer("cancel")
        context.state = None
    elif not context.state:
        context.set_timer("cancel", after=TO_PAY_S)
        context.state = True


@app.on_timer(unpaid)
def time_is_up(timer: Timer, context: Context[bool]) -> None:
    """A payment may be on its way, so the database has the last word."""
    order = timer.key.decode()
    context.send(COMMANDS, Command(f"cancel-{order}", order), key=order)
