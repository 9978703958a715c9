"""A coroutine or a generator is never taken for finished because the call that made it returned."""

from collections.abc import AsyncGenerator, Coroutine, Generator


def refuse_unrun(result: object) -> None:
    """Raises if a function returned work that has not run. It takes a wrapper, or a missing await, to get this far."""
    if isinstance(result, Coroutine | Generator | AsyncGenerator):
        if not isinstance(result, AsyncGenerator):
            result.close()
        raise TypeError(f"The function returned a {type(result).__name__}, so its work has not been done.")
