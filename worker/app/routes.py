"""Which topics a worker reads, and which handlers get each. Pure."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from kafkasup.shared.api.functions import Handler, UserFunction
from kafkasup.shared.api.state import State
from kafkasup.shared.api.store import Store
from kafkasup.shared.config.settings import Settings, TopicSet
from kafkasup.shared.config.topic_names import EXPECTED, check_topic, is_pattern, matches
from kafkasup.shared.errors import Misconfigured, nearest
from kafkasup.worker.app.choice import NO_HANDLER, check_rivals, check_stores, chooser
from kafkasup.worker.app.forwarded import source_of
from kafkasup.worker.app.layouts import CHANGELOG, REPARTITION, Layout, lay_out, own_topic


class Subscription:
    """Topic names and patterns."""

    def __init__(self, terms: Iterable[str], settings: Settings, states: Iterable[State] = ()) -> None:
        self.terms = sorted(set(terms))
        self.names = [each for each in self.terms if not is_pattern(each)]
        self.patterns = [each for each in self.terms if is_pattern(each)]
        letters = re.escape(settings.dead_letter_topic).replace(re.escape("{topic}"), ".+")
        # Also those of `dev` and of a backfill, whose groups' names begin with this one's.
        own = [
            re.escape(own_topic(settings.live_group, "\0", kind)).replace("\0", rf"(.+-)?{re.escape(each.name)}")
            for each in states
            for kind in (CHANGELOG, REPARTITION)
        ]
        self._never_matched = re.compile("|".join([rf"_.*|{letters}(-replays)?", *own]))
        self.internal: list[str] = []
        """The repartition topics among `names`."""

    def covers(self, topic: str) -> bool:
        return self._is_among(self.terms, topic)

    def _is_among(self, terms: Iterable[str], topic: str) -> bool:
        return topic in terms or (matches(terms, topic) and not self._never_matched.fullmatch(topic))


class Routes(Subscription):
    """A route is a handler's place in `handlers`.

    A name beats a pattern, and an earlier pattern a later one. Among the handlers of one name or pattern, one that asks
    for more headers beats one that asks for fewer, and then an earlier one a later.
    """

    def __init__(self, handlers: list[Handler], settings: Settings, on_due: Mapping[State, UserFunction] = {}) -> None:
        """Raises Misconfigured."""
        handlers, inner, layouts = lay_out(handlers, dict(on_due), settings)
        super().__init__((), settings, states := [each.state for each in layouts])
        self._settings, self.sends_elsewhere = settings, "bootstrap.servers" in settings.producer
        self.layouts = {each.topic: each for each in layouts}
        """By the topic whose partitions have the state's keys."""
        has_rest = any(each.header for each in handlers) or any(each.inputs for each in layouts)
        self.handlers = [*handlers, *inner, *[NO_HANDLER] * has_rest]
        self._by_term: dict[str, list[int]] = {}
        for route, handler in enumerate(handlers):
            for term in dict.fromkeys(handler.topics or ("",)):
                self._add(term, route)
        self._for_others = self._by_term.pop("", [])
        if settings.own_set is None:
            is_narrowed = not self._for_others and not settings.sets
        else:
            is_narrowed = not self._for_others or bool(settings.own_set.topics)
        self._only = settings.topics if is_narrowed else ()
        for term in settings.topics:
            if not is_pattern(term) and not self._routes_of(term):
                raise Misconfigured(f"No handler of {settings.app} reads topic {term}.{nearest(term, self._by_term)}")
        if (
            self._for_others
            and not settings.sets
            and not self._takes_rest(settings.topics)
            and set(settings.topics) <= self._by_term.keys()
        ):
            name = handlers[self._for_others[0]].function.name
            raise Misconfigured(f"Handler {name} has no topic. Pass --topic, or name one in @app.handler().")
        terms = [*self._by_term, *settings.topics]
        names = [term for term in terms if not is_pattern(term)]
        terms_here = [*filter(self.covers, names), *filter(is_pattern, self._only or terms)]
        super().__init__(terms_here, settings, states)
        internal = [each.topic for each in layouts if each.inputs and not each.routes.keys().isdisjoint(self.in_use())]
        super().__init__([*terms_here, *internal], settings, states)
        self.internal = internal
        if not self.terms and settings.own_set is not None:
            raise Misconfigured(f"No topic is left for set {settings.own_set.name}. Remove it, or name its topics.")
        if settings.sets:
            for term in terms:
                if not self._may_be_in_a_set(term):
                    raise Misconfigured(f"No set reads topic {term}. Name it in one, or add a set with no topics.")
        for topic in self.names:
            check_stores(topic, [self.handlers[route] for route in self[topic]])
        wants_letters = any(each.settings_under(settings).on_failure == "dead-letter" for each in self.handlers)
        if wants_letters:
            for topic in self.terms:
                target = settings.dead_letter_topic_of(topic)
                if target == topic or (len(target) > 249 and not is_pattern(topic)):
                    fault = "the same topic" if target == topic else "a name of more than 249 characters"
                    raise Misconfigured(f"dead_letter_topic gives {fault} for the dead letters of {topic}.")

    def __getitem__(self, topic: str) -> list[int]:
        """In the order in which they are asked. The last takes every record."""
        if not (routes := self._routes_of(topic)):
            raise KeyError(topic)
        return routes

    def route_of(self, message: Any) -> int:
        return self.chooser_of(message.topic())(message)

    def chooser_of(self, topic: str) -> Callable[[Any], int]:
        if (layout := self.layouts.get(topic)) is not None and layout.inputs:
            return self._chooser_of_forwarded(layout)
        return chooser({route: self.handlers[route] for route in self[topic]})

    def branches_of(self, topic: str) -> list[int]:
        """Its routes, and that of its state's timers."""
        timer_route = self.layouts[topic].timer_route if topic in self.layouts else None
        return self[topic] + ([] if timer_route is None else [timer_route])

    def layout_of(self, state: State) -> Layout:
        return next(each for each in self.layouts.values() if each.state is state)

    def leads_to(self, layout: Layout, topic: str) -> bool:
        """Whether a handler of that state gets records of that topic of the app's."""
        return not layout.routes.keys().isdisjoint(self._routes_of(topic))

    def has_pattern(self, route: int) -> bool:
        return any(map(is_pattern, self._terms_of(route)))

    def reads_by_pattern_alone(self, route: int, topic: str) -> bool:
        return route in self._routes_of(topic) and topic not in self._terms_of(route)

    def stores_of(self, topic: str) -> list[Store]:
        """Raises Misconfigured: a topic that fits two patterns may have handlers that `__init__` did not compare."""
        check_stores(topic, handlers := [self.handlers[route] for route in self[topic]])
        return list({id(each.store): each.store for each in handlers if each.store is not None}.values())

    def covers(self, topic: str) -> bool:
        own_set = self._settings.own_set
        return (
            bool(self._routes_of(topic))
            and (not self._only or self._is_among(self._only, topic))
            and (own_set is None or self._set_of(topic) == own_set)
        )

    def in_use(self) -> list[int]:
        """The routes that may get records in this worker."""
        routes = {route for name in self.names for route in self.branches_of(name)}
        if self.patterns:
            foreign = {term for each in self._settings.sets if each != self._settings.own_set for term in each.topics}
            of_patterns = {term: own for term, own in self._by_term.items() if is_pattern(term)}
            if self._for_others and any(map(is_pattern, self._settings.topics)):
                of_patterns[""] = self._for_others
            if any(self.handlers[own[-1]].header for own in of_patterns.values()):
                foreign, routes = set(), {*routes, len(self.handlers) - 1}  # What those leave may go to any other.
            routes |= {route for term, own in of_patterns.items() if term not in foreign for route in own}
        return sorted(routes)

    def _terms_of(self, route: int) -> Iterable[str]:
        return self.handlers[route].topics or self._settings.topics

    def _add(self, term: str, route: int) -> None:
        """An empty `term` stands for the `topics` setting."""
        handlers, routes = self.handlers, self._by_term.setdefault(term, [])
        try:
            if handlers[route].topics:
                check_topic(term)
        except ValueError:
            name = handlers[route].function.name
            raise Misconfigured(f"Handler {name} names the topic {term!r}. It takes {EXPECTED}.") from None
        topic = term or ", ".join(self._settings.topics)
        for other in routes:
            check_rivals(topic, handlers[other], handlers[route])
        routes.append(route)
        routes.sort(key=lambda each: -len(handlers[each].header))
        check_stores(topic, [handlers[each] for each in routes])

    def _chooser_of_forwarded(self, layout: Layout) -> Callable[[Any], int]:
        """By the record's own topic and headers. The app may have changed since it was forwarded."""
        choosers: dict[str, Callable[[Any], int]] = {}

        def choose(message: Any) -> int:
            source = source_of(message)
            if source is not None and source.topic not in choosers and self.leads_to(layout, source.topic):
                choosers[source.topic] = self.chooser_of(source.topic)
            first = choosers[source.topic](message) if source is not None and source.topic in choosers else -1
            return layout.routes.get(first, len(self.handlers) - 1)

        return choose

    def _routes_of(self, topic: str) -> list[int]:
        if (layout := self.layouts.get(topic)) is not None and layout.inputs:
            return [*layout.routes.values(), len(self.handlers) - 1]
        asked = [*self._by_term.get(topic, ())]
        asked += [route for term, own in self._by_term.items() if self._is_among([term], topic) for route in own]
        asked += self._for_others if self._is_among(self._settings.topics, topic) else []
        routes = []
        for route in dict.fromkeys(asked):
            routes.append(route)
            if not self.handlers[route].header:
                return routes
        return routes and [*routes, len(self.handlers) - 1]

    def _takes_rest(self, topics: Iterable[str]) -> bool:
        """Whether a handler with no topic gets anything of these."""
        return any(set(self._for_others) & set(self._routes_of(topic)) for topic in topics)

    def _set_of(self, topic: str) -> TopicSet | None:
        sets = self._settings.sets
        named = [each for each in sets if topic in each.topics]
        # A set that names a handler's pattern gets all of that handler's topics.
        term = topic if topic in self._by_term else next((t for t in self._by_term if self._is_among([t], topic)), "")
        by_handler = [each for each in sets if term in each.topics]
        matching = [each for each in sets if self._is_among(each.topics, topic)]
        return next(iter(named or by_handler or matching or [each for each in sets if not each.topics]), None)

    def _may_be_in_a_set(self, term: str) -> bool:
        """Two patterns cannot be compared, so one that is no handler's gets the benefit of the doubt."""
        of_sets = [each for chosen in self._settings.sets for each in chosen.topics]
        may_overlap = (each not in self._by_term if is_pattern(each) else matches([term], each) for each in of_sets)
        return self._set_of(term) is not None or (is_pattern(term) and any(may_overlap))
