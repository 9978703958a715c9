"""Asks a registry through Confluent's client, and tells a no from an outage. Each call blocks, and keeps nothing."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from typing import Any

from confluent_kafka import schema_registry as confluent
from confluent_kafka.schema_registry.error import OAuthTokenError, SchemaRegistryError

from kafkasup.shared.api.codec import RegistryError
from kafkasup.shared.config.registry_settings import may_register, registry_config
from kafkasup.shared.errors import Misconfigured
from kafkasup.shared.schemas.schema import Schema, SchemaId, Unusable

_NOT_FOUND = 40401, 40402, 40403
"""The API's codes for a subject, a version and a schema. Any other 404 comes from a wrong URL or from a proxy."""
_REFUSED_SCHEMA = 409, 422


class NotFound(Unusable):
    """A replica that lags says so too, and so does Karapace to a login that lacks the right."""


class Client:
    def __init__(self, settings: Mapping[str, str]) -> None:
        """Raises Misconfigured."""
        config = registry_config(settings)
        self.url: str = config["url"]
        self.timeout_s: float = config["timeout"]
        self._may_register = may_register(settings)
        try:
            self._client: Any = confluent.SchemaRegistryClient(config)
        except OSError as error:
            raise Misconfigured(f"Cannot use the files or the password of schema.registry.ssl.*: {error}") from None
        except (TypeError, ValueError) as error:
            why = "schema.registry.proxy is no proxy's URL" if "proxy" in str(error) else error
            raise Misconfigured(f"The schema registry's client refuses its settings: {why}") from None

    def ping(self) -> None:
        with self._asking("list subjects"):
            if not isinstance(self._client.get_subjects(limit=1), list):
                raise TypeError

    def by_id(self, schema_id: SchemaId, subject: str | None) -> Schema:
        with self._asking(f"read schema {schema_id}"):
            if isinstance(schema_id, int):
                return self._ours(self._client.get_schema(schema_id, subject, reference_format="qualified"), subject)
            try:
                return self._ours(self._client.get_schema_by_guid(str(schema_id)), subject)
            except SchemaRegistryError as error:
                if error.http_status_code != 404:
                    raise
        self.ping()  # A registry from before GUIDs has no such path, and answers as a wrong URL does.
        raise NotFound(f"The schema registry at {self.url} has no schema {schema_id}.")

    def latest(self, subject: str) -> Schema | None:
        with self._asking(f"read subject {subject}"):
            try:
                found = self._client.get_latest_version(subject)
            except SchemaRegistryError as error:
                if error.error_code in _NOT_FOUND:
                    return None
                raise
            return self._ours(found.schema, found.subject or subject)._replace(id=int(found.schema_id))

    def register(self, subject: str, schema: Schema) -> Schema:
        """Gives it as readers get it. Only that has the subject's rules, and the text that numbers its messages."""
        schema_id = int(self._version_of(subject, schema).schema_id)
        return self.by_id(schema_id, subject)._replace(id=schema_id)

    def _version_of(self, subject: str, schema: Schema) -> Any:
        """It looks first, because many logins may read a subject and not write to it."""
        references = [
            confluent.SchemaReference(name, other := _beside(subject, name), self._version_of(other, each).version)
            for name, each in schema.references
        ]
        theirs = confluent.Schema(schema.text, schema.kind, references)
        if found := self._look_up(subject, theirs):
            return found
        if not self._may_register:
            raise ValueError(f"Subject {subject} lacks the app's schema, and auto.register.schemas is false.")
        failure: Exception = RegistryError(f"The schema registry at {self.url} does not show {subject} yet.")
        try:
            with self._asking(f"register the app's schema in subject {subject}", gives_schema=True):
                self._client.register_schema(subject, theirs)
        except (NotFound, ValueError) as refusal:
            failure = refusal  # Apicurio also refuses when another worker has just registered the same.
        if found := self._look_up(subject, theirs):
            return found
        raise failure

    def _look_up(self, subject: str, theirs: Any) -> Any:
        what = f"look for the app's schema in subject {subject}"
        with contextlib.suppress(NotFound), self._asking(what, gives_schema=True):
            return self._client.lookup_schema(subject, theirs)
        return None

    def _ours(self, theirs: Any, subject: str | None) -> Schema:
        if not isinstance(theirs.schema_str, str):
            raise TypeError
        references = []
        for each in theirs.references or ():
            found = self._client.get_version(other := _beside(subject, each.subject), each.version, True)
            references.append((each.name, self._ours(found.schema, found.subject or other)))
        rules = _has_rules(theirs, to_write=False), _has_rules(theirs, to_write=True)
        return Schema(theirs.schema_type or "AVRO", theirs.schema_str, tuple(references), 0, *rules)

    @contextlib.contextmanager
    def _asking(self, what: str, *, gives_schema: bool = False) -> Iterator[None]:
        try:
            yield
        except RegistryError:
            raise
        except Exception as error:
            raise self._meaning(error, what, gives_schema) from None
        finally:
            self._client.clear_caches()  # They have no limit.

    def _meaning(self, error: Exception, what: str, gives_schema: bool) -> Exception:
        """What a library or a proxy says may quote a header, and so the login."""
        registry = f"The schema registry at {self.url}"
        if isinstance(error, OAuthTokenError):
            return RegistryError(f"{registry} needs a token, and bearer.auth.issuer.endpoint.url gives none.")
        if not isinstance(error, SchemaRegistryError):
            if (name := type(error).__name__) == "ConnectError":
                return RegistryError(f"{registry} cannot be reached: {error}")
            if isinstance(error, AttributeError | KeyError | TypeError | ValueError):
                return RegistryError(f"{registry} does not answer as a registry does. Check schema.registry.url.")
            return RegistryError(f"{registry} gave no answer: {name}.")
        status = error.http_status_code
        if status == 404 and error.error_code in _NOT_FOUND:
            return NotFound(f"{registry} has no schema for this login when asked to {what}.")
        if status in _REFUSED_SCHEMA and gives_schema:
            return ValueError(f"{registry} refuses to {what}: {' '.join(str(error.error_message).split())[:300]}")
        if status == 401:
            return RegistryError(f"{registry} refuses the login. Check basic.auth.user.info or bearer.auth.*.")
        if status == 403:
            return Unusable(f"{registry} does not allow this login to {what}.")
        return RegistryError(f"{registry} answers HTTP {status}.{' Check schema.registry.url.' * (status < 405)}")


def _beside(subject: str | None, other: str) -> str:
    """A reference is in its schema's context, as `:.eu:orders-value` is in `.eu`, unless it names one itself."""
    context = re.match(r":\.[^:]*:", subject or "")
    return context[0] + other if context and not other.startswith(":.") else other


def _has_rules(theirs: Any, *, to_write: bool) -> bool:
    """A reader can do without those that only check."""
    if theirs.rule_set is None:
        return False
    rules = [
        it for it in (theirs.rule_set.domain_rules or []) + (theirs.rule_set.encoding_rules or []) if not it.disabled
    ]
    if to_write:
        return any(it.mode != confluent.RuleMode.READ for it in rules)
    return any(it.mode != confluent.RuleMode.WRITE and it.kind == confluent.RuleKind.TRANSFORM for it in rules)
