"""The client's errors about the group, in words that name the setting to change."""

from confluent_kafka import KafkaError

from kafkasup.shared.config.client_settings import consumer_config
from kafkasup.shared.config.settings import Settings

REBALANCING = KafkaError.REBALANCE_IN_PROGRESS, KafkaError.ILLEGAL_GENERATION, KafkaError.STALE_MEMBER_EPOCH


def explain_refusal(error: KafkaError, settings: Settings) -> str:
    """Why the group will not have this member. Empty if the error is of another kind."""
    config = consumer_config(settings)
    causes = {
        KafkaError.INCONSISTENT_GROUP_PROTOCOL: (
            f"its members use another assignor than {config.get('partition.assignment.strategy')}. Give "
            "partition.assignment.strategy their value, as in -X partition.assignment.strategy=range, or stop them"
        ),
        KafkaError.INVALID_SESSION_TIMEOUT: (
            f"session.timeout.ms is {config.get('session.timeout.ms')}, outside the broker's "
            "group.min.session.timeout.ms and group.max.session.timeout.ms"
        ),
        KafkaError.GROUP_AUTHORIZATION_FAILED: "this login has no right to read it. Check group and the ACLs",
        KafkaError.INVALID_GROUP_ID: "the broker does not accept that name",
    }
    return f"Cannot join group {settings.group}: {causes[error.code()]}." if error.code() in causes else ""


def explain_fatal(error: KafkaError) -> str:
    if "fenced" in error.str().lower():
        return "Another process joined with its id. Was the run directory copied to, or shared with, another host?"
    return error.str()


def explain(error: KafkaError) -> str:
    if error.code() == KafkaError._MAX_POLL_EXCEEDED:
        return "A consumer could not poll within max.poll.interval.ms. Was the process frozen, or the GIL held?"
    if error.code() == KafkaError._BAD_COMPRESSION:
        return (
            f"The client cannot unpack a batch: {error.str()}. If it is a large zstd batch, raise the client setting "
            "receive.message.max.bytes, 100 MB by default, to three times its unpacked size, and reload."
        )
    return f"The client reports: {error.str()}"
