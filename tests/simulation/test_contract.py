"""What the engine leans on in the client and the broker. Each test runs on the model and on real Kafka."""

import pytest
from confluent_kafka import KafkaError

from kafkasup.worker.core.attempts import Attempts
from kafkasup.worker.core.metadata import Commit
from kafkasup.worker.core.progress import Progress
from kafkasup.worker.core.suspects import Suspect
from kafkasup.worker.kafka.member import MemberBroken, Stored
from kafkasup.worker.kafka.transactor import Transactor
from kafkasup.worker.kafka.writer import AGAIN, is_refused
from tests.simulation.stages import ModelStage, RealStage

EOF, RESET = KafkaError._PARTITION_EOF, KafkaError._AUTO_OFFSET_RESET


@pytest.fixture(params=["model", pytest.param("kafka", marks=pytest.mark.needs_broker)])
def stage(request):
    stage = ModelStage() if request.param == "model" else RealStage(request.getfixturevalue("kafka"))
    yield stage
    stage.close()


def at(offset, epoch=None):
    return Commit(1, 2, Progress(offset), epoch=epoch)


def codes(errors):
    return {error.code() for error in errors.values()}


def owner(stage, topic, name="a", session_s=30):
    probe = stage.join(name, topic, session_s)
    stage.until(lambda: probe.owned, probe)
    return probe


def pair(stage, topic, session_s=30):
    a, b = owner(stage, topic), stage.join("b", topic, session_s)
    stage.until(lambda: b.owned, a, b)
    stage.pass_time(0.1, a, b)
    return a, b


def read(stage, probe, which, offset, epoch=None):
    stage.until(lambda: probe.member.fetch_from(which, offset, epoch))


def test_a_partition_starts_paused_and_is_read_from_where_it_is_told_to_its_end(stage):
    which = stage.topic(1), 0
    stage.produce(which, 3)
    stage.produce_with_gap(which, 2)
    a = owner(stage, which[0])
    stage.pass_time(0.2, a)
    assert (a.member.joined, a.told, a.records, a.events) == (True, [("assigned", [which])], [], [])
    assert a.member.last_epoch(which) is None

    read(stage, a, which, 1)
    (end,) = stage.until(lambda: a.errors(EOF), a)
    assert a.offsets() == [1, 2, 3, 4]
    assert (end.topic(), end.partition(), end.offset()) == (*which, 6)
    assert (a.member.log_end(which), a.member.last_epoch(which)) == (6, 0)
    first = a.records[0]
    assert (first.topic(), first.partition(), first.key(), first.value()) == (*which, b"key", b"value")
    assert (len(first), first.headers(), first.leader_epoch(), first.timestamp()[0]) == (5, None, 0, 1)

    stage.produce(which, 1)
    stage.until(lambda: a.errors(EOF)[-1].offset() == 7, a)
    assert a.offsets() == [1, 2, 3, 4, 6]
    began = stage.now()
    assert a.member.fetch(1, 0.1) == []
    assert stage.now() - began >= 0.09


def test_a_pause_drops_the_prefetch_and_each_seek_ends_with_the_end_of_the_log(stage):
    which = stage.topic(1), 0
    stage.produce(which, 10)
    a = owner(stage, which[0])
    read(stage, a, which, 0)
    assert [each.offset() for each in a.member.fetch(2, 20)] == [0, 1]
    a.member.pause([which])
    stage.pass_time(0.2, a)
    assert (a.records, a.events) == ([], [])
    read(stage, a, which, 8)
    stage.until(lambda: a.errors(EOF), a)
    a.member.pause([which])
    read(stage, a, which, 10)
    stage.until(lambda: len(a.errors(EOF)) == 2, a)
    assert a.offsets() == [8, 9]


def test_what_was_prefetched_outlives_retention_and_a_seek_below_the_log_stops_the_partition(stage):
    which = stage.topic(1), 0
    stage.produce(which, 10)
    a = owner(stage, which[0])
    stage.pass_time(1, a)  # The client's own search for the log's start could otherwise end after the seek.
    read(stage, a, which, 0)
    assert len(a.member.fetch(1, 20)) == 1
    stage.age_out(which, 6)
    stage.until(lambda: a.errors(EOF), a)
    assert a.offsets() == list(range(1, 10))
    read(stage, a, which, 2, epoch=0)
    (reset,) = stage.until(lambda: a.errors(RESET), a)
    assert (reset.topic(), reset.partition()) == which
    assert "truncation" not in reset.error().str()
    assert not a.member.fetch_from(which, 7, 0)
    cluster = stage.cluster(which[0])
    cluster.look()  # As workers and commands do. A client that is not connected yet may lose a request for offsets.
    logs = cluster.logs
    assert (bounds := logs.bounds([which])) == {which: (6, 10, 10, 0)}
    assert logs.fallbacks(bounds) == {which: 6}
    assert [logs.offsets_of({which: to}, bounds)[which] for to in ("earliest", "latest", 8)] == [6, 10, 8]


def test_a_commit_keeps_its_metadata_and_epoch_and_may_go_back(stage):
    topic = stage.topic(2)
    which, other = (topic, 0), (topic, 1)
    a = owner(stage, topic)
    rich = Commit(7, 8, Progress(40, (3, 17)), (Suspect(3, 2, 1, 1, 9),), (Attempts(17, 2, 10**12),), epoch=0)
    assert a.member.commit({which: rich}) == {}
    assert a.member.committed([which, other], 5) == {which: Stored(3, 0, rich), other: Stored()}
    assert a.member.commit({which: at(1)}) == {}
    assert a.member.committed([which], 5) == {which: Stored(1, None, at(1))}


def test_the_answer_to_a_started_commit_comes_only_inside_a_fetch(stage):
    which, answers = (stage.topic(1), 0), []
    a = owner(stage, which[0])
    a.member.start_commit({which: at(5)}, answers.append)
    stage.until(lambda: a.member.committed([which], 5)[which].offset == 5)
    assert a.member.commit({which: at(6)}) == {}
    assert answers == []
    assert stage.until(lambda: answers, a) == [{}]


def test_a_partition_moves_only_once_its_revoke_has_returned_and_that_may_commit(stage):
    topic, seen = stage.topic(2), []
    a = owner(stage, topic)

    def in_revoke(partitions):
        stage.pass_time(0.5, b)
        seen.append((set(b.owned), a.member.commit(dict.fromkeys(partitions, at(4)))))

    a.in_revoke, b = in_revoke, stage.join("b", topic)
    (moved,) = stage.until(lambda: b.owned, a, b)
    assert seen == [(set(), {})]
    assert a.told[1:3] == [("revoked", [moved]), ("assigned", [])]
    assert b.told == [("assigned", []), ("assigned", [moved])]
    assert len(a.owned) == 1
    assert b.member.committed([moved], 5)[moved].offset == 4


def test_an_eager_member_gives_up_all_before_it_joins_again_and_may_commit_meanwhile(stage):
    topic, errors = stage.topic(2), []
    a = stage.join("a", topic, assignor="range")
    both = sorted(stage.until(lambda: a.owned, a))
    a.in_revoke = lambda partitions: errors.append(a.member.commit(dict.fromkeys(partitions, at(4))))
    b = stage.join("b", topic, assignor="range")
    stage.until(lambda: a.owned and b.owned, a, b)
    assert a.told == [("assigned", both), ("revoked", both), ("assigned", sorted(a.owned))]
    assert (errors, sorted(a.owned | b.owned)) == ([{}], both)


def test_a_member_that_waits_for_the_others_to_join_can_fetch_but_its_commit_waits_and_fails(stage):
    topic, answers = stage.topic(2), []
    a, b = pair(stage, topic, session_s=8)
    (which,) = a.owned
    b.close()
    c = stage.join("c", topic)
    stage.pass_time(2.5, a, c)
    a.member.start_commit({which: at(1)}, answers.append)
    stage.produce(which, 1)
    read(stage, a, which, 0)
    stage.until(lambda: a.records, a)
    assert not (c.told or answers)
    stage.until(lambda: c.owned and answers, a, c)
    assert codes(answers[0]) == {KafkaError.ILLEGAL_GENERATION}
    stage.until(lambda: not a.member.commit({which: at(1)}), a)
    assert a.owned == {which}
    assert "lost" not in dict(a.told)


def test_a_takeover_gets_the_same_partitions_with_no_rebalance_and_fences_the_old_member(stage):
    topic = stage.topic(2)
    a, b = pair(stage, topic)
    told = list(a.told), list(b.told)
    successor = owner(stage, topic, "b")
    assert successor.told == [("assigned", sorted(b.owned))]
    assert codes(b.member.commit(dict.fromkeys(b.owned, at(9)))) <= {KafkaError.FENCED_INSTANCE_ID, KafkaError._FATAL}
    (event,) = stage.until(lambda: b.errors(KafkaError._FATAL), a, b)
    assert "fenced" in event.error().str()
    stage.pass_time(0.3, a, b, successor)
    b.close()
    assert (a.told, b.told) == told
    assert set(successor.member.committed(successor.owned, 5).values()) == {Stored()}


def test_a_closed_member_is_told_of_a_revoke_and_stays_in_the_group_until_its_session_ends(stage):
    topic = stage.topic(2)
    a, b = pair(stage, topic, session_s=2)
    (which,), errors = b.owned, []
    b.in_revoke = lambda _: errors.append(b.member.commit({which: at(3)}))
    closed_at = stage.now()
    b.close()
    assert (b.told[-1], errors) == (("revoked", [which]), [{}])
    stage.until(lambda: which in a.owned, a)
    assert stage.now() - closed_at > 1.5


def test_a_member_that_leaves_hands_its_partitions_over_at_once(stage):
    topic = stage.topic(2)
    a, b = pair(stage, topic)
    (which,) = b.owned
    assert b.member.leave(stage.now() + 10)
    assert b.told[-1] == ("revoked", [which])
    b.close()
    stage.until(lambda: which in a.owned, a, timeout_s=10)


def test_a_takeover_in_the_middle_of_a_hand_over_leaves_a_partition_with_no_owner(stage):
    topic = stage.topic(2)
    a, cluster, found = owner(stage, topic), stage.cluster(topic), []
    cluster.look()
    assert cluster.partitions() == [(topic, 0), (topic, 1)]

    def unowned():
        answer = cluster.ask_for_unowned()
        stage.until(lambda: answer() is not None)
        return answer()

    def in_revoke(partitions):
        successor = owner(stage, topic, "a")
        stage.pass_time(0.3, b, successor)
        found.append((set(partitions), unowned(), len(successor.owned), b.owned))

    assert unowned() == set()
    a.in_revoke, b = in_revoke, stage.join("b", topic)
    ((revoked, *rest),) = stage.until(lambda: found, a, b)
    assert rest == [revoked, 1, set()]
    stage.until(lambda: a.errors(KafkaError._FATAL), a, b)


@pytest.mark.own_broker
def test_a_commit_waits_out_a_short_outage_and_a_long_one_loses_the_partitions(stage):
    which, answers = (stage.topic(1), 0), []
    a = owner(stage, which[0], session_s=2)
    with stage.outage():
        a.member.start_commit({which: at(2)}, answers.append)
        assert a.member.committed([which], 0.3) == {}
        stage.pass_time(0.1, a)
        assert answers == []
    assert stage.until(lambda: answers, a) == [{}]
    assert len(a.told) == 1

    with stage.outage():
        stage.until(lambda: not a.owned, a)
        assert (a.told[-1], a.member.joined) == (("lost", [which]), False)
    stage.until(lambda: a.owned, a)
    assert a.member.joined
    assert a.member.committed([which], 5)[which].offset == 2


@pytest.mark.own_broker
def test_a_cut_is_found_by_the_epoch_of_a_seek_or_of_what_was_last_fetched(stage):
    flowing, sought, below = partitions = [(stage.topic(1), 0) for _ in range(3)]
    for which in partitions:
        stage.produce(which, 6)
        stage.produce(which, 4)
    # They must still be members after the cut, however long the broker takes to restart.
    a, b, c = (stage.join(topic, topic, session_s=300) for topic, _ in partitions)
    stage.until(lambda: a.owned and b.owned and c.owned, a, b, c)
    read(stage, a, flowing, 0, epoch=0)
    stage.until(lambda: a.errors(EOF), a, b, c)

    stage.cut({topic: 6 for topic, _ in partitions})
    for which in (sought, below):
        stage.produce(which, 8)
    logs = stage.cluster(sought[0]).logs
    assert (epoch := stage.until(lambda: logs.bounds([sought]))[sought].epoch) > 0
    assert stage.until(lambda: logs.epoch_ends({sought: 0})) == {sought: 6}
    read(stage, b, sought, 10, epoch=0)
    read(stage, c, below, 6, epoch=0)
    stage.until(lambda: a.errors(RESET) and b.errors(RESET) and c.errors(EOF), a, b, c)
    assert "truncation" in b.errors(RESET)[0].error().str()
    assert b.records == []
    assert [(each.offset(), each.leader_epoch()) for each in c.records] == [(n, epoch) for n in range(6, 14)]


def test_the_cluster_describes_topics_and_says_which_are_missing(stage):
    topic, other = stage.topic(3), stage.topic(1)
    cluster = stage.cluster(topic)
    assert cluster.existing() == {}
    found = cluster.describe([topic, other, "missing"])
    assert found["missing"].code() == KafkaError.UNKNOWN_TOPIC_OR_PART
    assert (found[topic].partitions, found[topic].led) == (3, {0, 1, 2})
    assert 0 != found[topic].id != found[other].id
    assert (cluster.wanted, cluster.existing()) == ([topic], {topic: found[topic]})


def wanted():
    return True


def test_nothing_is_written_behind_an_output_that_is_refused_and_a_new_producer_goes_on(stage):
    writer = stage.writer(topic := stage.out_topic())
    assert writer.write([stage.output(topic, b"1")], wanted) == []
    refused, behind = outputs = [stage.output(topic, value) for value in (b"!", b"2")]
    assert writer.write(outputs, wanted) == outputs
    assert (is_refused(refused), stage.readable(topic)) == (True, [b"1"])
    assert writer.write([behind], wanted) == []
    assert stage.readable(topic) == [b"1", b"2"]


def test_a_transaction_is_seen_whole_or_not_at_all_and_takes_a_current_member(stage):
    which, topic = (stage.topic(1), 0), stage.out_topic()
    old, transactor = owner(stage, which[0]), Transactor(stage.writer(topic, topic), stage.clock)

    def commit(offset, member, *values):
        return transactor.commit([stage.output(topic, each) for each in values], {which: at(offset, 0)}, member, wanted)

    stale = old.member.group_metadata()
    assert commit(1, stale, b"1") is None
    assert commit(2, stale, b"2", b"!") is AGAIN
    assert transactor.try_out([stage.output(topic, b"3")], wanted) == []
    new = owner(stage, which[0])
    assert commit(4, stale, b"4").code() in (KafkaError.FENCED_INSTANCE_ID, KafkaError.UNKNOWN_MEMBER_ID)
    assert new.member.committed([which], 10) == {which: Stored(1, 0, at(1, 0))}
    assert commit(5, new.member.group_metadata(), b"5") is None
    stage.until(lambda: stage.readable(topic) == [b"1", b"5"])


def test_a_refused_output_fails_its_transaction_with_no_report_and_the_next_names_it(stage):
    which, topic = (stage.topic(1), 0), stage.out_topic()
    member, transactor = owner(stage, which[0]).member, Transactor(stage.writer(topic, topic), stage.clock)
    outputs = [stage.output(topic, b"!")]
    for is_named in (False, True):
        assert transactor.commit(outputs, {which: at(1)}, member.group_metadata(), wanted) is AGAIN
        assert is_refused(outputs[0]) == is_named
    assert transactor.commit([stage.output(topic, b"2")], {which: at(2)}, member.group_metadata(), wanted) is None
    stage.until(lambda: stage.readable(topic) == [b"2"])


@pytest.mark.parametrize("stage", [pytest.param("kafka", marks=pytest.mark.needs_broker)], indirect=True)
def test_an_output_that_fails_inside_the_client_with_no_report_keeps_its_transaction_from_committing(stage):
    which, topic = (stage.topic(1), 0), stage.out_topic()
    member, transactor = owner(stage, which[0]).member, Transactor(stage.writer(topic, topic), stage.clock)
    assert transactor.commit([], {which: at(1)}, member.group_metadata(), wanted) is None
    outputs = [stage.output(topic, b"2"), stage.output(f"{topic}-missing", b"2")]
    assert transactor.commit(outputs, {which: at(2)}, member.group_metadata(), wanted) is AGAIN
    assert (member.committed([which], 2)[which].offset, stage.readable(topic)) == (1, [])


def test_an_open_transaction_hides_the_commit_until_its_id_is_taken_over_and_then_cannot_end(stage):
    which, topic = (stage.topic(1), 0), stage.out_topic()
    member, writer = owner(stage, which[0]).member, stage.writer(topic, topic)
    transactor = Transactor(writer, stage.clock)
    assert transactor.commit([], {which: at(1)}, member.group_metadata(), wanted) is None
    producer = writer.producer

    class TakenOverBeforeTheCommit:
        def __getattr__(self, name):
            if name == "commit_transaction":
                assert member.committed([which], 0.5) == {}
                assert Transactor(stage.writer(topic, topic), stage.clock).connect(wanted) is None
            return getattr(producer, name)

    writer.producer = TakenOverBeforeTheCommit()
    with pytest.raises(MemberBroken):
        transactor.commit([stage.output(topic, b"2")], {which: at(2)}, member.group_metadata(), wanted)
    assert (member.committed([which], 10)[which].offset, stage.readable(topic)) == (1, [])
