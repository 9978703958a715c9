"""Books each order into SQLite, with a connection for each thread. `make demo` runs this app."""

import json
import os
import sqlite3
import time

from kafkasup import App, Context, Record

app = App()


@app.on_thread_start
def connect(context: Context) -> None:
    context.thread.db = db = sqlite3.connect(os.environ.get("ORDERS_DB", "orders.db"), timeout=30)
    db.execute("PRAGMA synchronous = NORMAL")
    db.execute("CREATE TABLE IF NOT EXISTS booked (id INTEGER, customer TEXT, cents INTEGER)")


@app.on_thread_stop
def disconnect(context: Context) -> None:
    context.thread.db.close()


@app.handler("orders")
def book(record: Record, context: Context) -> None:
    """Orders are keyed by customer, so each customer's arrive here one at a time and in order."""
    order = json.loads(record.value or b"")
    time.sleep(0.01)  # Stands for a call to a payment provider.
    with context.thread.db as db:
        db.execute("INSERT INTO booked VALUES (:id, :customer, :cents)", order)
