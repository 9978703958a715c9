"""Makes an output outside a handler, for a producer or an outbox."""

from functools import lru_cache
from typing import Any

from kafkasup.shared.api.codec import Codec
from kafkasup.shared.api.outputs import (
    FRAMING_BYTES,
    NO_TOPIC_NAME,
    Cause,
    Encode,
    GivenHeaders,
    Output,
    add_options,
    encoded,
    send_error,
)
from kafkasup.shared.config.topic_names import is_name

_is_topic = lru_cache(256)(is_name)


def new_output(
    topic: str,
    value: Any,
    key: Any,
    headers: GivenHeaders | None,
    partition: int | None,
    timestamp: int | None,
    encode: Encode | None,
    encode_key: Encode | None,
    is_traced: bool,
) -> Output:
    """Raises SendError or RegistryError."""
    if not (isinstance(topic, str) and _is_topic(topic)):
        raise send_error(NO_TOPIC_NAME, Cause.APP)
    if encode is not None or type(value) is not bytes:
        value = encoded(value, encode, "value", topic)
    if key is not None and (encode_key is not None or type(key) is not bytes):
        key = encoded(key, encode_key, "key", topic)
    output = Output(topic, value, key, FRAMING_BYTES + len(value or b"") + len(key or b""))
    if headers is not None or partition is not None or timestamp is not None:
        add_options(output, headers, partition, timestamp, encode, encode_key)
    if is_traced:
        from kafkasup.shared.propagation import carry_on

        carry_on(None, output)
    return output


async def new_output_in_loop(*given: Any) -> Output:
    """As `new_output`. A format may have to wait for the registry, so it runs on a thread."""
    import asyncio

    has_format = any(isinstance(each, Codec) for each in given)
    return await asyncio.to_thread(new_output, *given) if has_format else new_output(*given)
