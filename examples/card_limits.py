"""Flags each payment that is a card's sixth or more within 10 minutes. Payments are keyed by card.

kafkasup start examples.card_limits:app -g card-limits
"""

from datetime import timedelta

from kafkasup import App, Context, Record, State

MOST, WITHIN = 5, timedelta(minutes=10)

app = App()
recent = State("recent", list[int], ttl=WITHIN)


@app.handler("card-payments", decode="json", state=recent)
def check(record: Record, context: Context[list[int]]) -> None:
    """The state has the times of the card's last payments. They are the records' own, so a backlog changes nothing."""
    since = record.timestamp - WITHIN.total_seconds() * 1000
    earlier = [time for time in context.state or [] if time > since]
    if len(earlier) >= MOST:
        context.send("flagged-payments", record.data, key=record.key, encode="json")
    context.state = [*earlier, record.timestamp][-MOST:]
