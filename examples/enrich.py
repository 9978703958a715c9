"""Adds each customer's tier to their orders, and writes every order once, whatever crashes.

    CUSTOMERS_DB=customers.db kafkasup start examples.enrich:app -g enrich --threads 16 --exactly-once

Create the topics `orders-enriched` and `orders-to-review` first. Their readers need isolation.level=read_committed.
"""

import os
import sqlite3
from dataclasses import asdict, dataclass

from kafkasup import App, Context, Record

app = App()


@dataclass
class Order:
    id: str
    customer: str
    cents: int


@app.on_thread_start
def connect(context: Context) -> None:
    context.thread.db = sqlite3.connect(os.environ["CUSTOMERS_DB"])


@app.on_thread_stop
def disconnect(context: Context) -> None:
    context.thread.db.close()


@app.handler("placed-orders", decode=Order)
def enrich(record: Record[Order], context: Context) -> None:
    """For `CREATE TABLE customers (name TEXT PRIMARY KEY, tier TEXT)`.

    It may run twice for one order. That does no harm, because it only reads, and just one run's outputs are published.
    """
    order = record.data
    found = context.thread.db.execute("SELECT tier FROM customers WHERE name = ?", [order.customer]).fetchone()
    if found is None:
        context.send("orders-to-review", order, key=record.key, headers={"reason": "unknown customer"}, encode="json")
    else:
        context.send("orders-enriched", asdict(order) | {"tier": found[0]}, key=record.key, encode="json")
