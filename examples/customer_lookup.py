"""Adds the customer's name and country to each purchase, from a compacted topic. Purchases are keyed by customer.

kafkasup start examples.customer_lookup:app -g customer-lookup
"""

from dataclasses import asdict, dataclass

from kafkasup import App, Context, Record, Retry


@dataclass
class Customer:
    name: str
    country: str


app = App()
customers = app.table("customers", decode=Customer)


@app.handler("shop-purchases", decode="json", attempts=10)
def enrich(record: Record, context: Context) -> None:
    if (customer := customers.get(record.key)) is None:
        raise Retry("The customer is not known yet.", after=1)  # Its record may be just behind this one.
    context.send("enriched-purchases", record.data | asdict(customer), key=record.key, encode="json")
