"""Runs the app's handlers on dead letters, one at a time and outside the live order."""

from collections.abc import Iterable, Iterator

from kafkasup.shared.app import Context
from kafkasup.shared.errors import Trouble
from kafkasup.shared.interceptors import DROP
from kafkasup.shared.record import Record
from kafkasup.worker.letter import own_headers
from kafkasup.worker.letterbox import FAILED, REPLAYED, STARTED, DeadLetter, Letterbox
from kafkasup.worker.loader import Program
from kafkasup.worker.pipeline import bind_handlers
from kafkasup.worker.seat import refuse_unrun, run_start_hooks, run_stop_hooks


def replay(
    program: Program, box: Letterbox, letters: Iterable[DeadLetter]
) -> Iterator[tuple[DeadLetter, BaseException | None]]:
    """Gives each letter with what its handler raised. The app's hooks run before and after."""
    app, context = program.app, Context()
    run_start_hooks(app._process_start + app._thread_start, context)
    try:
        calls = bind_handlers(program, context)
        for each in letters:
            origin, message = each.letter, each.message
            record = Record(
                topic=origin.topic,
                partition=origin.partition,
                offset=origin.offset,
                key=message.key(),
                value=message.value(),
                headers=own_headers(message.headers()),
                timestamp=origin.timestamp,
            )
            # First, so that a replay which dies in this record neither repeats it unasked nor dies there again.
            box.mark(each, STARTED)
            failure: BaseException | None = None
            try:
                refuse_unrun(result := calls[program.routes[origin.topic]](record))
                if result is DROP:
                    failure = Trouble("An interceptor dropped it, so its handler did not run.")
            except KeyboardInterrupt:
                raise
            except BaseException as error:
                failure = error
            box.mark(each, REPLAYED if failure is None else FAILED)
            yield each, failure
    finally:
        run_stop_hooks(app._process_stop + app._thread_stop, context)
