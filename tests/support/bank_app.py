"""Adds up payments in a table of balances, through the store that BANK_STORE names, in the database BANK_DB."""

import os
import sqlite3
import time

import psycopg

from kafkasup import App
from kafkasup.stores import IdTable, OffsetTable

app = App()
DSN = os.environ["BANK_DB"]


def connect():
    return psycopg.connect(DSN) if DSN.startswith("postgresql:") else sqlite3.connect(DSN, timeout=20)


STORES = {"offsets": OffsetTable(connect), "ids": IdTable(connect, id=lambda record: record.data["id"])}


@app.handler(decode="json", store=STORES[os.environ["BANK_STORE"]])
def pay(record, context):
    """Neither statement is idempotent, and the sleep between them is where a kill is likely to fall."""
    account, cents = int(record.data["account"]), int(record.data["cents"])
    context.connection.execute(f"UPDATE balances SET cents = cents + {cents} WHERE account = {account}")
    time.sleep(0.002)
    if record.data.get("bad") and not os.path.exists("cured"):
        raise ValueError("a bad payment")
    context.connection.execute(f"UPDATE balances SET payments = payments + 1 WHERE account = {account}")
