"""What `kafkasup check` says of topics that would lose dead letters, or the marks of their replays. Pure."""

import math
from collections.abc import Iterator, Mapping

from kafkasup.supervisor.commands.advice import Finding
from kafkasup.worker.kafka.own_topics import retention_of

_KEEP = "retention.ms=-1 and retention.bytes=-1"


def advise_on_letters(topic: str, settings: Mapping[str, str]) -> Iterator[Finding]:
    """`settings` are the topic's, and empty if they cannot be read."""
    if not settings:
        text = f"Cannot tell how long {topic} keeps dead letters. That takes DescribeConfigs on it."
        yield Finding("note", "retention", text)
    if "compact" in settings.get("cleanup.policy", ""):
        text = f"The dead-letter topic {topic} is compacted, so it keeps only the last dead letter of each key."
        yield Finding("warning", "retention", f"{text} Give it cleanup.policy=delete, {_KEEP}.")
    elif limits := _limits(settings):
        text = f"The dead-letter topic {topic} deletes dead letters {limits}, replayed or not."
        yield Finding("warning", "retention", f"{text} Give it {_KEEP}.")


def advise_on_marks(topic: str, settings: Mapping[str, str], of_letters: Mapping[str, str]) -> Iterator[Finding]:
    if any(retention_of(settings, unit) < retention_of(of_letters, unit) for unit in ("ms", "bytes")):
        text = f"Topic {topic} forgets which dead letters were replayed {_limits(settings)}, though they may be kept."
        yield Finding("warning", "retention", f"{text} Give it cleanup.policy=compact.")


def _limits(settings: Mapping[str, str]) -> str:
    time_ms, size = retention_of(settings, "ms"), retention_of(settings, "bytes")
    limits = {f"after {time_ms / 86_400_000:.3g} days": time_ms, f"past {size:,} bytes in a partition": size}
    return " or ".join(text for text, limit in limits.items() if limit < math.inf)
