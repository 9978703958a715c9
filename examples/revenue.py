"""Sends each country's revenue for each minute, once that minute is over. Sales have any key, or none.

kafkasup start examples.revenue:app -g revenue
"""

import os
from dataclasses import dataclass

from kafkasup import App, Context, Record, State, Window


@dataclass
class Sale:
    country: str
    cents: int


app = App()
revenue = State("revenue", int, window=float(os.environ.get("WINDOW_SECONDS", 60)), grace=2)


@app.handler("shop-sales", decode=Sale, state=revenue, key=lambda record: record.data.country)
def add(record: Record[Sale], context: Context[int]) -> None:
    context.state = (context.state or 0) + record.data.cents


@app.on_close(revenue)
def closed(window: Window, context: Context[int]) -> None:
    context.send("revenue", {"minute": window.start, "cents": context.state}, key=window.key, encode="json")
