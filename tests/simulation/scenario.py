"""What one seed draws before it starts: the app, the settings, the load and how the machines behave."""

from dataclasses import dataclass, field
from random import Random

from kafkasup.shared.config.settings import Settings


@dataclass
class Topic:
    name: str
    partitions: int
    order: str
    batch_size: int | None
    concurrency: int | None
    keys: int
    call_s: float
    """What most calls take. A few take far longer."""
    second: dict | None = None
    """The options of a second handler, which gets the records that have a header."""
    store: str | None = None
    """What its handlers' store keeps: "ids" or "offsets"."""
    tasks: int | None = None
    """If its first handler is async: how many calls it may have in flight."""


@dataclass
class Scenario:
    hosts: int
    schemes: tuple[int, ...]
    topics: list[Topic]
    shared: dict
    """The settings that every release has."""
    assignor: str
    session_s: float
    storm_s: float
    """For how long records come and faults strike."""
    bursts_per_s: float
    largest_burst: int
    latency_s: float
    import_s: float
    slack_s: float
    steps_between_preemptions: int
    random: Random = field(repr=False)
    sends: tuple[int, ...] = ()
    """How many outputs each record has, in turn."""
    modes: tuple[bool, ...] = (False,)
    """What exactly_once may be, at a start or a reload."""
    sharers: tuple[int, ...] = ()
    """If workers share work: how many a host may have."""
    cpu_shares: tuple[float, ...] = (0.1,)
    """What a worker may find that it has lately used."""
    switch_chance: float = 0
    """See `Switches`."""
    most_lag: int = 0
    """With so many records unfinished, none come. A long backlog costs CPU in the calm, where few faults strike."""
    group = "g"

    def draw_settings(self):
        """For a start or a reload. Another scheme or number of threads leaves member ids behind."""
        choice = self.random.choice
        scheme = choice(self.schemes)
        client = {
            "session.timeout.ms": str(round(self.session_s * 1000)),
            "partition.assignment.strategy": self.assignor,
            "heartbeat.interval.ms": choice(("200", "500")),
            "max.poll.records": choice(("5", "1000")),
        }
        return Settings(
            group=self.group,
            scheme=scheme,
            procs=choice(self.sharers or (1, 1, 2)),
            share_work=bool(self.sharers),
            threads=choice((1, 2) if scheme == 1 or self.sharers else (1, 2, 4, 10)),
            fetchers=choice((1, 1, 1, 2)),
            client=client,
            exactly_once=choice(self.modes),
            producer={"transaction.timeout.ms": choice(("1000", "4000"))},
            **self.shared,
        )


def draw_scenario(random, sharers=None):
    """`sharers` makes it one in which that many workers share work."""
    choice = random.choice
    sharers = (sharers,) if sharers else choice(((), (), (2, 3, 4)))
    schemes = (2,) if sharers else choice(((1,), (2,), (2,), (1, 2)))
    topics = [
        Topic(
            name=name,
            partitions=choice((1, 1, 2, 3) if sharers else (1, 2, 3, 4)),
            order="partition" if batch_size else choice(("key",) * (8 if sharers else 3) + ("partition", "none")),
            batch_size=batch_size,
            concurrency=choice((None, None, 2)) if schemes == (2,) else None,
            keys=choice((3, 10, 100, 100) if sharers else (1, 3, 10, 100)),
            call_s=choice((0.005, 0.02, 0.02, 0.1) if sharers else (0.00001, 0.00001, 0.0002, 0.005, 0.1, 0.1)),
            second=choice((None,) * 4 + ({}, {"batch_size": 4}, {"concurrency": 2} if schemes == (2,) else {})),
        )
        for name, batch_size in [
            (name, choice((None,) * (8 if sharers else 3) + (4, 20))) for name in choice(("a", "a", "ab"))
        ]
    ]
    sends = choice(((), (), (), (1,), (1, 2), (0, 0, 1), (0, 0, 0, 0, 0, 0, 1)))
    modes = choice(((False,), (False,), (True,), (True,), (False, True)) if sends else ((False,),) * 9 + ((True,),))
    for topic in topics:
        if schemes == (2,) and random.random() < 0.35:
            topic.tasks = choice((2, 8, 40))
        elif not (sends and True in modes):  # A database and Kafka cannot commit as one.
            topic.store = choice((None, None, None, "ids", "offsets"))
            topic.order = "partition" if topic.store == "offsets" else topic.order
    shared = {
        "attempts": choice((1, 2, 3)),
        "on_failure": choice(("dead-letter",) * 6 + ("skip", "retry")),
        "retry_backoff": choice((0.001, 0.02, 0.1)),
        "retry_backoff_max": choice((0.2, 2)),
        "handler_timeout": choice((1.5, 4)),
        "drain_timeout": choice((0.3, 3, 10)),
        "reload_timeout": 10,
        "commit_interval": choice((0.02, 0.1, 0.1, 1)),
        "commit_every": choice((None, None, None, 5)),
        "commit_mode": choice(("interval",) * (20 if sharers else 6) + ("batch", "partition", "record")),
        "partition_rate_limit": choice((None,) * 9 + (200,)),
        "buffer_records": choice((16, 100, 100_000)),
        "buffer_bytes": choice((20_000, 128_000_000, 128_000_000)),
    }
    return Scenario(
        hosts=choice((1, 1, 2) if sharers else (1, 2, 2, 3)),
        schemes=schemes,
        topics=topics,
        shared=shared,
        assignor=choice(("cooperative-sticky", "cooperative-sticky", "range")),
        session_s=choice((1.5, 3)),
        storm_s=choice((10, 20)),
        bursts_per_s=choice((5, 20)),
        largest_burst=choice((10, 30) if sharers else (3, 10, 30)),
        latency_s=choice((0.001, 0.005, 0.02)),
        import_s=choice((0.01, 0.2)),
        slack_s=choice((0.002, 0.02, 0.05)),
        steps_between_preemptions=choice((30, 300, 3000)),
        random=random,
        sharers=sharers,
        cpu_shares=choice(((0.1,), (0.1, 0.85, 0.85, 1), (0.85,))),
        sends=sends,
        modes=modes,
        switch_chance=choice((0.2, 1, 2)),
        most_lag=choice((60, 150) if any(each.call_s >= 0.1 for each in topics) else (60, 150, 150, 600)),
    )
