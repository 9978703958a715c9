"""The process's admin client."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, NamedTuple

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from kafkasup.shared.config.client_settings import common_config
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.logs import client_log, logger
from kafkasup.worker.kafka.login import login_config

TIMEOUT_S = 3
_LONGEST_TIMEOUT_S, _MOST_OPEN = 3600, 3
_FIRST_LOGIN_S, _LONGEST_LOGIN_S = 10, 60


class _Question(NamedTuple):
    client: AdminClient
    answer: Future[Any]
    asked_at: float


def quiet_logger(name: str) -> logging.Logger:
    """For a client that is not a consumer: it would warn of each consumer setting that it is handed."""
    log = client_log(name)
    log.addFilter(lambda record: "CONFWARN" not in record.getMessage())
    return log


class Admin:
    """Safe from any thread.

    A client keeps asking the broker that it last sent to, even one that is frozen and that the cluster has long
    replaced. A new client asks whichever answers first. So a client is replaced once a request of it has timed out.
    """

    def __init__(self, settings: Settings, on_error: Callable[[KafkaError], None]) -> None:
        self.login = login_config(settings)
        """For further clients too, which then need not wait for a token."""
        self._config: dict[str, Any] = common_config(settings) | self.login
        self._config |= {
            "logger": quiet_logger("kafka.admin"),
            "error_cb": on_error,
            "allow.auto.create.topics": settings.is_embedded,
            # Otherwise it remembers for 15 minutes that a partition has no leader, or does not exist.
            "metadata.max.age.ms": 2000,
        }
        self._named = settings.brokers
        self._lock = threading.Lock()
        self._asked: list[_Question] = []
        self._has_answered = False
        self._made_at, self._login_s = time.monotonic(), _FIRST_LOGIN_S
        self.client = AdminClient(self._config)
        self.brokers: dict[int, str] = {}
        """The address of each broker that any answer has named."""

    @property
    def bootstrap(self) -> dict[str, str]:
        """For any client that is made later. The brokers that the settings name may be the ones that are down."""
        return {"bootstrap.servers": ",".join(dict.fromkeys([*self._named, *self.brokers.values()]))}

    def metadata(self, topic: str | None = None) -> Any:
        """Of one topic, or of all. Raises KafkaException."""
        client = self.client
        try:
            answer = client.list_topics(topic, timeout=TIMEOUT_S)
        except KafkaException:
            self._replace(client)
            raise
        self._has_answered = True
        self.brokers = self.brokers | {each.id: _address(each) for each in answer.brokers.values()}
        return answer

    def ask_about_group(self, name: str, *, with_rights: bool = False) -> tuple[AdminClient, Future[Any]]:
        """The caller has to stop waiting by itself. A question that is still open stands for a new one.

        If the client finds the coordinator after such a request has timed out, it aborts the process. So the request
        gets the longest timeout there is, and its client is dropped before that has run out.
        """
        with self._lock:
            asked = self._asked = [each for each in self._asked if not each.answer.done()]
            if not asked or (asked[-1].client is not self.client and len(asked) < _MOST_OPEN):
                client = self.client
                answers = client.describe_consumer_groups(
                    [name], include_authorized_operations=with_rights, request_timeout=_LONGEST_TIMEOUT_S
                )
                asked.append(_Question(client, answers[name], time.monotonic()))
            return asked[-1].client, asked[-1].answer

    def outcomes(self, client: AdminClient, futures: dict[Any, Future[Any]]) -> dict[Any, Any]:
        """Waits for what was asked of `client`. Each outcome is a result or a KafkaError."""
        wait(futures.values(), TIMEOUT_S + 2)
        outcomes = {key: _outcome(future) for key, future in futures.items()}
        if any(map(is_silence, outcomes.values())):
            self._replace(client)
        elif outcomes and client is self.client:
            self._has_answered = True
        return outcomes

    def _replace(self, client: AdminClient) -> None:
        """One that has never had an answer may be in the middle of a slow login, so each such gets twice the time.

        It cannot be kept for good. A cluster that comes back may list no brokers for a moment, and a client that hears
        that may never connect again: https://github.com/confluentinc/librdkafka/issues/5301
        """
        with self._lock:
            oldest = (now := time.monotonic()) - _LONGEST_TIMEOUT_S / 2
            overdue = [each.client for each in self._asked if each.asked_at < oldest and not each.answer.done()]
            self._asked = [each for each in self._asked if each.asked_at >= oldest]
            may_log_in = not self._has_answered and now < self._made_at + self._login_s
            if self.client not in overdue and (client is not self.client or may_log_in):
                return
            self._login_s = _FIRST_LOGIN_S if self._has_answered else min(2 * self._login_s, _LONGEST_LOGIN_S)
            self._has_answered, self._made_at = False, now
        try:
            self.client = AdminClient(self._config | self.bootstrap)
        except Exception as error:  # As when the app cannot renew its OAuth token, which may raise anything.
            logger.debug("Cannot make a new admin client, so the old one stays: {}", error)
            self._has_answered = True  # So that its next timeout tries again.


def is_silence(outcome: object) -> bool:
    """The client's own codes, such as a timeout, are negative. The broker's are positive."""
    return isinstance(outcome, KafkaError) and outcome.code() < 0


def _address(broker: Any) -> str:
    return f"[{broker.host}]:{broker.port}" if ":" in broker.host else f"{broker.host}:{broker.port}"


def _outcome(future: Future[Any]) -> Any:
    try:
        return future.result(0)
    except KafkaException as error:
        return error.args[0]
    except TimeoutError:
        return KafkaError(KafkaError._TIMED_OUT)
