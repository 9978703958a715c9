"""What operators can do to a group. Each function checks a wish and says what it would do. Nothing changes until its
plan is carried out. Commands and the console both use these, and `commands/seek.py`. They raise Trouble."""

import math
from collections.abc import Callable, Collection
from typing import NamedTuple

from kafkasup.shared.errors import Misconfigured, Trouble, nearest
from kafkasup.shared.ipc.pauses import ALL, Pauses
from kafkasup.shared.ipc.rules import Rule, limits_of, pauses_of
from kafkasup.shared.timer_ids import offset_text
from kafkasup.supervisor.commands.places import parse_partitions
from kafkasup.supervisor.hosts.desk import Author, Desk, Replies
from kafkasup.supervisor.hosts.picture import NOT_BOUND, Picture
from kafkasup.supervisor.hosts.records import Order, Outcome
from kafkasup.supervisor.hosts.topic import Unusable

_HIGHEST_RATE = 1e9


class Plan(NamedTuple):
    lines: list[str]
    """What would happen."""
    carry_out: Callable[[Author], Outcome]


def plan_pause(desk: Desk, topics: list[str], partition_lists: list[str]) -> Plan:
    """`topics` may name partitions too. If nothing names a topic, all are meant."""
    wanted = _wanted(topics, partition_lists, known := _known_topics(desk, picture := desk.look(), topics))
    _check(wanted, known, Pauses(""), picture)
    rules = [Rule(kind="pause", topic=topic, partition=n) for topic, own in wanted.items() for n in _each(own)]
    order = Order(kind="pause", what=f"pause {_words(wanted)}", topics=wanted)

    def carry_out(author: Author) -> Outcome:
        replies = desk.send(order, author, picture, rules)
        return desk.conclude(replies, [*replies.lines, *_paused_now(desk, replies)])

    where = "this host" if desk.is_alone else "any host, nor on one that joins later"
    return Plan(
        [f"No record of {_words(wanted)} will start on {where}. Calls that are running will finish."], carry_out
    )


def plan_resume(desk: Desk, topics: list[str], partition_lists: list[str]) -> Plan:
    before = pauses_of("", (picture := desk.look()).rules)
    # A topic that is no longer read can still be resumed.
    paused = {*before.topics, *(own.topics if (own := desk.own_pauses()) else ())} - {ALL}
    unreported = [] if desk.is_alone else sorted(paused - picture.topics.keys())
    known = dict.fromkeys(paused, 0) | desk.group.counts_of(unreported) if unreported else dict.fromkeys(paused, 0)
    known |= _known_topics(desk, picture, topics)
    wanted = _wanted(topics, partition_lists, known)
    if ALL in before.topics and ALL not in wanted and not picture.topics:
        raise Trouble(
            "All topics are paused, and no host is running that could say which others have to stay so. Start one "
            "first, or resume all. Nothing was changed."
        )
    if topics or any(parse_partitions(each).topic for each in partition_lists):
        _check(wanted, known, before.joined(own or before), picture)
    after = Pauses("") if ALL in wanted else _spelled_out(before, known)
    for topic, numbers in wanted.items():
        after = after.without(topic, numbers, known.get(topic, 0))
    kept = [Rule(kind="pause", topic=topic, partition=n) for topic, own in after.topics.items() for n in _each(own)]
    keys, old = {each.key for each in kept}, {each.key: each for each in picture.rules if each.kind == "pause"}
    # The narrower pauses come first, so that what stays paused never runs in between.
    rules = [each for each in kept if each.key not in old]
    rules += [
        Rule(kind="pause", topic=e.topic, partition=e.partition, is_on=False) for e in old.values() if e.key not in keys
    ]
    order = Order(kind="resume", what=f"resume {_words(wanted)}", topics=wanted)

    def carry_out(author: Author) -> Outcome:
        replies = desk.send(order, author, picture, rules)
        lifted = (before if ALL in wanted else _spelled_out(before, known)).lifted_in(after, known)
        lines = [f"Resumed {lifted}."] * bool(lifted.topics and replies.is_for_group) + replies.lines
        return desk.conclude(replies, [*(lines or ["There was nothing to resume."]), *_paused_now(desk, replies)])

    return Plan(
        [f"Records of {_words(wanted)} will run again on {'this' if desk.is_alone else 'every'} host."], carry_out
    )


def plan_limit(desk: Desk, rate_text: str, topic: str | None) -> Plan:
    rate, picture = _rate(rate_text), desk.look()
    if desk.is_alone:
        raise Trouble(f"A limit is for the whole group, so it needs the control topic. {desk.obstacle or ''}".strip())
    if topic is not None and topic not in limits_of(picture.rules):
        _check({topic: []}, _known_topics(desk, picture, [topic]), Pauses(""), picture)
    rule, name = Rule(kind="limit", topic=topic or ALL, rate=rate, is_on=bool(rate)), topic or "all topics together"
    order = Order(kind="limit", what=f"limit {name} to {rate:g} a second" if rate else f"lift the limit of {name}")
    text = f"at most {rate:g} records a second of {name}" if rate else f"records of {name} with no limit of the group's"

    def carry_out(author: Author) -> Outcome:
        replies = desk.send(order, author, picture, [rule])
        return desk.conclude(replies, [f"The group starts {text}. {_answered(replies)}"])

    return Plan([f"The whole group will start {text}. A host's own rate_limit holds too."], carry_out)


def plan_skip(desk: Desk, topic: str, number: int, offset: int) -> Plan:
    picture = desk.look()
    owner, label = picture.owners.get((topic, number)), f"{topic}[{number}]"
    if owner is not None and owner.standing == "not bound":
        raise Trouble(f"{owner.name} has {label}. {NOT_BOUND} Nothing was changed.")
    # It may have no owner because its record keeps ending the process.
    hosts = [owner] if owner else [each for each in picture.hosts if each.standing == "reporting"]
    what, place = f"skip {label}@{offset_text(offset)}", [(topic, number, offset)]

    def order_for(ids: list[str], *, is_trial: bool) -> Order:
        return Order(kind="skip", what=what, hosts=ids, offsets=dict.fromkeys(ids, place), is_trial=is_trial)

    trial = desk.send(order_for([each.id for each in hosts], is_trial=True), Author(""), picture) if hosts else None
    if trial is None or not trial.answers:
        raise Trouble(
            trial.failures[0] if trial else f"No host of group {picture.group} is running. Nothing was changed."
        )
    chosen = next(each for each in hosts if each.name in trial.answers)

    def carry_out(author: Author) -> Outcome:
        replies = desk.send(order_for([chosen.id], is_trial=False), author, picture)
        return desk.conclude(replies, replies.lines)

    return Plan([*trial.answers[chosen.name].lines, "The record will go to the dead-letter topic."], carry_out)


def plan_skip_failing(desk: Desk) -> Plan:
    picture, errors = desk.look(), dict[str, list[str]]()
    trial = desk.send(Order(kind="skip-failing", what="skip all that fails", is_trial=True), Author(""), picture)
    for topic, classes in (each for answer in trial.answers.values() for each in answer.errors.items()):
        errors[topic] = sorted({*errors.get(topic, ()), *classes})
    if not errors:
        where = "in this group" if trial.is_for_group else "on this host"
        raise Trouble(" ".join([f"No record is failing {where}. Nothing was changed.", *trial.failures]))
    order = Order(kind="skip-failing", what=f"skip all that fails in {', '.join(errors)}", errors=errors)

    def carry_out(author: Author) -> Outcome:
        return desk.conclude(replies := desk.send(order, author, picture), replies.lines)

    warnings = [
        "Until records succeed again, each one that fails is dead-lettered at once, with no further attempt.",
        "If the cause is an outage and not the records, that dead-letters good records.",
    ]
    return Plan([*trial.lines, *trial.failures, *warnings], carry_out)


def _rate(text: str) -> float:
    """0 for none."""
    try:
        rate = 0.0 if text.lower() == "none" else float(text) or math.nan
    except ValueError:
        rate = math.nan
    if not 0 <= rate <= _HIGHEST_RATE:
        raise Misconfigured(f"A limit is a number of records a second above 0, or none, not {text!r}. To stop, pause.")
    return rate


def _known_topics(desk: Desk, picture: Picture, named: list[str]) -> dict[str, int]:
    """With their numbers of partitions. If no host can say what it reads, any topic that exists will do."""
    if picture.topics or desk.is_alone:
        return picture.topics
    return desk.group.counts_of({name for each in named for name in _topics_in(each)})


def _topics_in(text: str) -> list[str]:
    return [parse_partitions(text).topic or ""] if ":" in text or "[" in text else text.split(",")


def _wanted(topics: list[str], partition_lists: list[str], known: dict[str, int]) -> dict[str, list[int]]:
    """Each topic with its partitions, or with none for all of them."""
    places = [each for each in topics if ":" in each or "[" in each]
    named: dict[str, set[int]] = {name: set() for each in topics if each not in places for name in each.split(",")}
    of_each: set[int] = set()
    for topic, numbers in map(parse_partitions, places + partition_lists):
        (of_each if topic is None else named.setdefault(topic, set())).update(numbers)
    if of_each and not (named or known):
        raise Trouble("No host has reported its topics yet. Name the topic, as in orders:3.")
    wanted = {topic: sorted({*named.get(topic, ()), *of_each}) for topic in named or sorted(known)}
    return wanted if named or of_each else {ALL: []}


def _check(wanted: dict[str, list[int]], known: dict[str, int], paused: Pauses, picture: Picture) -> None:
    for topic, numbers in wanted.items():
        if topic != ALL and topic not in known:
            text = f"Group {picture.group} reads no topic {topic}.{nearest(topic, known)}"
            raise Trouble(f"{text} Nothing was changed.")
        if numbers and numbers[-1] >= known.get(topic, 0) and not paused.covers((topic, numbers[-1])):
            raise Trouble(f"There is no partition {topic}[{numbers[-1]}]. Nothing was changed.")


def _spelled_out(pauses: Pauses, known: dict[str, int]) -> Pauses:
    if ALL not in pauses.topics:
        return pauses
    return Pauses("", dict.fromkeys(known))


def _each(numbers: Collection[int] | None) -> list[int | None]:
    return [*sorted(numbers)] if numbers else [None]


def _words(wanted: dict[str, list[int]]) -> str:
    return str(Pauses("", {topic: frozenset(numbers) or None for topic, numbers in wanted.items()}))


def _answered(replies: Replies) -> str:
    count = len(replies.answers)
    return "No host is running." if not (count or replies.failures) else f"Hosts that have answered: {count}."


def _paused_now(desk: Desk, replies: Replies) -> list[str]:
    try:
        of_group, own = pauses_of("", desk.look().rules), desk.own_pauses()
    except Unusable:
        return []
    lines = [f"Paused on this host: {own}."] if own and own.topics else []
    if of_group.topics:
        lines.append(f"Paused for the whole group: {of_group}. {_answered(replies) * replies.is_for_group}".strip())
    return lines or ["Nothing is paused." if replies.is_for_group else "Nothing is paused on this host."]
