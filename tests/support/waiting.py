import time


def wait_until(condition, what, timeout_s=45):
    """Returns the condition's first true value. `what` may be a function, to describe the state at the end."""
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Not within {timeout_s} s: {what() if callable(what) else what}")
        time.sleep(0.05)
    return result
