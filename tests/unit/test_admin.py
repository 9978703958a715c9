"""The admin client is replaced when it falls silent."""

from concurrent.futures import Future
from types import SimpleNamespace

from confluent_kafka import KafkaError, KafkaException

from kafkasup.shared.config.settings import Settings
from kafkasup.worker.kafka import admin


def answer_with(subject, error=None):
    future = Future()
    if error:
        future.set_exception(KafkaException(KafkaError(error)))
    else:
        future.set_result("an answer")
    return subject.outcomes(subject.client, {"asked": future})["asked"]


def test_the_old_client_stays_until_a_new_one_can_be_made(monkeypatch):
    def with_an_expired_token(config):
        raise ConnectionError("The token service is down.")

    monkeypatch.setattr(admin, "AdminClient", lambda config: "old")
    subject = admin.Admin(Settings(), on_error=print)
    answer_with(subject)
    monkeypatch.setattr(admin, "AdminClient", with_an_expired_token)
    assert admin.is_silence(answer_with(subject, KafkaError._TIMED_OUT))
    assert subject.client == "old"
    monkeypatch.setattr(admin, "AdminClient", lambda config: "new")
    answer_with(subject, KafkaError._TIMED_OUT)
    assert subject.client == "new"


def test_one_that_never_gets_an_answer_is_replaced_too_and_each_has_longer_for_its_login(monkeypatch):
    now, made_at = 0, []
    monkeypatch.setattr(admin, "time", SimpleNamespace(monotonic=lambda: now))
    monkeypatch.setattr(admin, "AdminClient", lambda config: made_at.append(now) or object())
    subject = admin.Admin(Settings(), on_error=print)
    while (now := now + 1) < 230:
        answer_with(subject, None if now == 200 else KafkaError._TIMED_OUT)
    assert made_at == [0, 10, 30, 70, 130, 190, 201, 211]
