"""How long to wait before trying something again."""


def backoff(failures: int, first_s: float, cap_s: float) -> float:
    """`first_s` after one failure, doubling with each further one up to `cap_s`."""
    return min(cap_s, first_s * (1 << min(failures - 1, 40)))
