"""Turns the Java consumer's settings into librdkafka's. Names that the two share pass through. Pure."""

import re
from collections.abc import Mapping

from kafkasup.shared.errors import Misconfigured

_RENAMED = {
    "fetch.max.wait.ms": "fetch.wait.max.ms",
    "request.timeout.ms": "socket.timeout.ms",
    "receive.buffer.bytes": "socket.receive.buffer.bytes",
    "send.buffer.bytes": "socket.send.buffer.bytes",
    "ssl.truststore.certificates": "ssl.ca.pem",
    "ssl.keystore.certificate.chain": "ssl.certificate.pem",
    "ssl.keystore.key": "ssl.key.pem",
    "sasl.mechanisms": "sasl.mechanism",
}
_ZERO_FOR_MINUS_ONE = ("socket.receive.buffer.bytes", "socket.send.buffer.bytes", "connections.max.idle.ms")

# Files from hosted services also hold settings for producers, Schema Registry and the JVM.
_NOT_FOR_US = re.compile(
    r"acks|(key|value)\.serializer|(schema\.registry|basic\.auth|bearer\.auth|metrics?)\..*"
    r"|ssl\.(enabled\.protocols|protocol)|default\.api\.timeout\.ms"
)
_ALREADY_SO = {
    "exclude.internal.topics": "true",
    "key.deserializer": "org.apache.kafka.common.serialization.ByteArrayDeserializer",
    "value.deserializer": "org.apache.kafka.common.serialization.ByteArrayDeserializer",
    "interceptor.classes": "",
}
_DECODE = "Keys are bytes. For values, use @app.handler(decode=...)."
_TOKEN = "Use sasl.mechanism=OAUTHBEARER, and give the app an @app.oauth_token function."
_INSTEAD = {
    "exclude.internal.topics": "Name the internal topic that you want to read.",
    "key.deserializer": _DECODE,
    "value.deserializer": _DECODE,
    "interceptor.classes": "Java classes cannot run here. Use app.intercept() instead.",
    "sasl.login.callback.handler.class": _TOKEN,
    "sasl.client.callback.handler.class": _TOKEN,
}
_ASSIGNORS = {
    "RangeAssignor": "range",
    "RoundRobinAssignor": "roundrobin",
    "CooperativeStickyAssignor": "cooperative-sticky",
    "StickyAssignor": "cooperative-sticky",
}


def translate(given: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
    """Returns librdkafka's settings, and notices of what was changed in meaning. Raises Misconfigured."""
    client: dict[str, str] = {}
    notices: list[str] = []
    for name, value in given.items():
        if name == "sasl.jaas.config":
            client |= _login(value)
        elif name == "partition.assignment.strategy":
            client[name] = _assignors(value, notices)
        elif name in _INSTEAD:
            if value.lower() != _ALREADY_SO.get(name, "").lower():
                raise Misconfigured(f"Client setting {name} is Java's and has no equivalent. {_INSTEAD[name]}")
        elif not _NOT_FOR_US.fullmatch(name):
            name = _RENAMED.get(name, name)
            client[name] = "0" if value == "-1" and name in _ZERO_FOR_MINUS_ONE else value
    if ignored := [name for name in given if _NOT_FOR_US.fullmatch(name)]:
        notices.append(f"These client settings have no effect here: {', '.join(ignored)}.")
    if client.get("ssl.endpoint.identification.algorithm") == "":
        client["ssl.endpoint.identification.algorithm"] = "none"
    _translate_stores(client)
    return client, notices


def _login(jaas: str) -> dict[str, str]:
    """Its text is a secret, so no error quotes it."""
    module = re.match(r"\s*[\w.]*?(\w+)\s+required\b", jaas)
    if module and module[1] == "OAuthBearerLoginModule":
        raise Misconfigured(
            f"sasl.jaas.config for OAuth has no equivalent. {_TOKEN} Or use sasl.oauthbearer.method=oidc."
        )
    options = {
        name: re.sub(r"\\(.)", r"\1", double or single) or bare
        for name, double, single, bare in re.findall(
            r"""(\w+)\s*=\s*(?:"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'|([^\s;]+))""", jaas
        )
    }
    if (
        not module
        or module[1] not in ("PlainLoginModule", "ScramLoginModule")
        or set(options) != {"username", "password"}
    ):
        raise Misconfigured(
            "sasl.jaas.config must be a PlainLoginModule or ScramLoginModule line with a username and a password "
            "and nothing else. For other logins use librdkafka's own sasl.* settings."
        )
    return {"sasl.username": options["username"], "sasl.password": options["password"]}


def _assignors(text: str, notices: list[str]) -> str:
    given = [each.strip().removeprefix("org.apache.kafka.clients.consumer.") for each in text.split(",")]
    names = list(dict.fromkeys(_ASSIGNORS.get(each, each) for each in given))
    if unknown := [each for each in names if each not in _ASSIGNORS.values()]:
        raise Misconfigured(
            f"partition.assignment.strategy names {unknown[0]!r}, which cannot run here. "
            "The assignors are cooperative-sticky, range and roundrobin."
        )
    if "StickyAssignor" in given:
        notices.append("Java's StickyAssignor becomes cooperative-sticky, and cannot share a group with the original.")
    if len(names) > 1 and "cooperative-sticky" in names:
        # Java's own default is such a list, and rebalances eagerly too.
        names.remove("cooperative-sticky")
        notices.append(f"Eager and cooperative assignors cannot be mixed, so only {','.join(names)} is used.")
    return ",".join(names)


def _translate_stores(client: dict[str, str]) -> None:
    trust_type = client.pop("ssl.truststore.type", "JKS").upper()
    client.pop("ssl.truststore.password", None)
    if path := client.pop("ssl.truststore.location", None):
        if trust_type != "PEM":
            raise Misconfigured(
                f"ssl.truststore.location is a {trust_type} store, which only Java reads. Export it with "
                "`keytool -list -rfc -keystore STORE > ca.pem`, and set ssl.ca.location to that file."
            )
        client["ssl.ca.location"] = path
    # librdkafka's own ssl.keystore.location reads PKCS12.
    key_type = client.pop("ssl.keystore.type", "PKCS12").upper()
    if "ssl.keystore.location" in client and key_type == "PEM":
        client["ssl.certificate.location"] = client["ssl.key.location"] = client.pop("ssl.keystore.location")
    elif "ssl.keystore.location" in client and key_type != "PKCS12":
        raise Misconfigured(
            f"ssl.keystore.location is a {key_type} store, which only Java reads. "
            "Convert it with `keytool -importkeystore -deststoretype PKCS12`."
        )
