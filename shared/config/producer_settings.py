"""What the producers are told: the one for outputs, and the one for dead letters and replay marks."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from kafkasup.shared.config.client_settings import common_config
from kafkasup.shared.config.java_names import translate
from kafkasup.shared.config.settings import DECLARED, Settings
from kafkasup.shared.errors import Misconfigured

_ALIASES = {
    "request.required.acks": "acks",
    "message.send.max.retries": "retries",
    "message.timeout.ms": "delivery.timeout.ms",
    "queue.buffering.max.ms": "linger.ms",
    "compression.codec": "compression.type",
    "max.in.flight": "max.in.flight.requests.per.connection",
    "max.request.size": "message.max.bytes",
    "metadata.broker.list": "bootstrap.servers",
}
"""The client has two names for these, or Java has another."""
_BROKERS, _OF_A_LOGIN = "bootstrap.servers", ("security.", "sasl.", "ssl.", "enable.ssl.", "enable.sasl.", "https.")
_ONLY_IN_JAVA = "buffer.memory", "max.block.ms", "key.serializer", "value.serializer", "metadata.max.idle.ms"

_SAFE = "Outputs are safe only with every replica's answer, and with the client's own guard against reordering."
_PATIENT = "kafkasup tries an output until the broker has it."
_BUDGET = "buffer_bytes limits the outputs that wait."
_OURS: dict[str, tuple[tuple[str, ...], str]] = {
    # The values that ask for what kafkasup does anyway, and why no other will do.
    "acks": (("all", "-1"), _SAFE),
    "enable.idempotence": (("true",), _SAFE),
    "enable.gapless.guarantee": (("true",), _SAFE),
    "retries": (("2147483647",), _PATIENT),
    "delivery.timeout.ms": (("0",), _PATIENT),
    "queue.buffering.max.messages": ((), _BUDGET),
    "queue.buffering.max.kbytes": ((), _BUDGET),
    "delivery.report.only.error": ((), "kafkasup reads the delivery reports itself."),
    "transactional.id": ((), "With exactly_once, each consumer gets its own, which starts with the group's name."),
}
_LARGEST_OUTPUT = 100_000_000
"""A broker drops the connection at a request of 100 MiB, by default, and the client would send it again for ever."""


def translate_producer(given: Mapping[str, str], notices: list[str]) -> dict[str, str]:
    """Gives each setting one name, and adds to `notices`."""
    if ignored := [name for name in given if name in _ONLY_IN_JAVA]:
        notices.append(f"These producer settings have no effect here: {', '.join(ignored)}.")
    own = {_ALIASES.get(name, name): text.strip() for name, text in given.items() if name not in ignored}
    if _BROKERS not in own:
        return own
    login, more = translate({name: own.pop(name) for name in list(own) if name.startswith(_OF_A_LOGIN)})
    notices += more
    return own | login


def for_outputs(settings: Settings) -> Settings:
    """If `[producer]` names another cluster: with its brokers and its login. That gets nothing of our own login."""
    if _BROKERS not in settings.producer:
        return settings
    try:
        brokers = DECLARED["brokers"].kind.parse(settings.producer[_BROKERS])
    except ValueError:
        brokers = ()
    if not brokers:
        raise Misconfigured(f"Producer setting {_BROKERS} must be {DECLARED['brokers'].kind.expects}.")
    login = {name: text for name, text in settings.producer.items() if name.startswith(_OF_A_LOGIN)}
    return replace(settings, brokers=brokers, client=login, producer=_for_any_cluster(settings), is_elsewhere=True)


def _for_any_cluster(settings: Settings) -> dict[str, str]:
    others = (_BROKERS, *_OF_A_LOGIN) if _BROKERS in settings.producer else ()
    return {name: text for name, text in settings.producer.items() if not name.startswith(others)}


def check_producer_settings(settings: Settings) -> None:
    """Refuse what would break a promise. The client itself checks the rest."""
    for name, text in settings.producer.items():
        if name in _OURS and text.lower() not in _OURS[name][0]:
            raise Misconfigured(f"Producer setting {name} cannot be set, so remove it. {_OURS[name][1]}")
    for name in ("batch.size", "message.max.bytes", "linger.ms"):
        if not (text := settings.producer.get(name, "0")).isdecimal():
            raise Misconfigured(f"Producer setting {name} must be a whole number, not {text!r}.")
    if for_outputs(settings).is_elsewhere and settings.exactly_once:
        raise Misconfigured(
            "exactly_once, which state needs too, cannot work while [producer] names other brokers: a transaction "
            "cannot hold the offsets of one cluster and the outputs of another. Remove one of the two."
        )
    if settings.exactly_once and settings.client.get("isolation.level", "read_committed").lower() != "read_committed":
        raise Misconfigured(
            "exactly_once needs isolation.level=read_committed, or a worker could start from a commit that an open "
            "transaction is about to replace. Remove that client setting."
        )


def outputs_config(settings: Settings, transactional_id: str = "") -> dict[str, Any]:
    """Of `client` it takes the login and the connection, and no limit that was meant for fetching."""
    common = {_ALIASES.get(name, name): value for name, value in common_config(settings).items()}
    config: dict[str, Any] = {
        "partitioner": "murmur2_random",  # As Java places keys.
        "batch.size": 1_000_000,
        "topic.metadata.propagation.max.ms": 2000,  # Well within a transaction's time.
        "topic.metadata.refresh.interval.ms": 5000,
        **{name: value for name, value in common.items() if name not in _OURS},
        # A mistyped name would otherwise make a topic, on brokers that allow it.
        "allow.auto.create.topics": settings.is_embedded,
        "max.in.flight.requests.per.connection": 5,
        "message.max.bytes": _LARGEST_OUTPUT,
        "linger.ms": 5,
    }
    if transactional_id:
        config.pop("socket.timeout.ms", None)  # The client derives it from the transaction's timeout.
        config |= {
            "transactional.id": transactional_id,
            # Brokers look for overdue transactions every 10 s. So a lost host's is aborted within 15 s.
            "transaction.timeout.ms": 4000,
            # The wait for the last transaction's markers. At the default, each transaction takes 100 ms.
            "retry.backoff.ms": 5,
        }
    else:
        # With that guarantee, what follows a refused output in its partition is not written ahead of it.
        config |= {"delivery.timeout.ms": 0, "enable.gapless.guarantee": True}
    return config | {
        **{name: text for name, text in _for_any_cluster(settings).items() if name not in _OURS},
        "acks": "all",
        "enable.idempotence": True,
        "queue.buffering.max.messages": 2**31 - 1,
        "queue.buffering.max.kbytes": 2**31 - 1,
        # A report for each output costs 1 to 2 µs. It lets the others finish while one destination is slow.
        "delivery.report.only.error": bool(transactional_id),
    }


def letters_config(settings: Settings, codec: str = "") -> dict[str, Any]:
    """The caller waits for each acknowledgement, and tries again itself.

    It is not idempotent: that can take a right which an app that sends nothing does not need.
    """
    return {
        "partitioner": "murmur2_random",
        "linger.ms": 0,
        "batch.size": 1_000_000,
        **common_config(settings),
        "acks": "all",
        "delivery.timeout.ms": 10_000,
        "topic.metadata.propagation.max.ms": 5000,
        # Sizes are the broker's to judge. With a record in each batch, one refusal fails no other.
        "message.max.bytes": 1_000_000_000,
        "batch.num.messages": 1,
        **compression(codec),
    }


def compression(codec: str) -> dict[str, str]:
    """With no codec it is left to the user, who may have set either of the client's two names."""
    return {"compression.codec": codec, "compression.type": codec} if codec else {}
