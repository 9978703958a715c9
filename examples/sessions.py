"""Session windows: sums up a user's clicks once there has been none for 15 minutes. Clicks are keyed by user.

kafkasup start examples.sessions:app -g sessions
"""

from dataclasses import dataclass
from datetime import timedelta

from kafkasup import App, Context, Record, State, Timer


@dataclass
class Session:
    start: int
    end: int = 0
    clicks: int = 0


app = App()
sessions = State("sessions", Session)


@app.handler("clicks", state=sessions)
def clicked(record: Record, context: Context[Session]) -> None:
    """A click that comes after a long gap finds no session: the timer has run before it, even in a backlog."""
    session = context.state = context.state or Session(record.timestamp)
    session.end, session.clicks = record.timestamp, session.clicks + 1
    context.set_timer("idle", after=timedelta(minutes=15))


@app.on_timer(sessions)
def ended(timer: Timer, context: Context[Session]) -> None:
    context.send("sessions", context.state, key=timer.key, encode="json")
    context.state = None
