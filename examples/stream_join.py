"""A join of two streams: pairs each ad's showing with a click within 5 minutes of it. Both name the showing by id.

kafkasup start examples.stream_join:app -g stream-join
"""

from kafkasup import App, Context, Record, State, Timer

WITHIN_MS = 300_000

app = App()
sides = State("sides", dict[str, tuple[int, dict]])


@app.handler("ad-showings", "ad-clicks", decode="json", state=sides, key=lambda record: record.data["id"])
def join(record: Record, context: Context[dict]) -> None:
    """Whichever side comes first waits for the other."""
    both = context.state = (context.state or {}) | {record.topic: (record.timestamp, record.data)}
    context.set_timer("forget", at=max(time for time, _ in both.values()) + WITHIN_MS)
    if len(both) == 2:
        (shown_at, showing), (clicked_at, click) = both["ad-showings"], both["ad-clicks"]
        if abs(clicked_at - shown_at) < WITHIN_MS:
            context.send("ad-results", {"showing": showing, "click": click}, key=record.data["id"], encode="json")
        context.state = None
        context.cancel_timer("forget")


@app.on_timer(sides)
def forget(timer: Timer, context: Context[dict]) -> None:
    context.state = None
