"""Imports the user's app and works out which handler reads which topic."""

import importlib
import os
import pkgutil
import sys
from dataclasses import dataclass

from kafkasup.shared.app import App, UserFunction
from kafkasup.shared.errors import Misconfigured, nearest
from kafkasup.shared.settings import TOPIC, Settings


@dataclass(frozen=True)
class Program:
    app: App
    handlers: list[UserFunction]
    routes: dict[str, int]
    """For each topic that is read, its handler's place in `handlers`."""


def load_program(settings: Settings) -> Program:
    """Runs the user's module. Raises Misconfigured, from the module's own exception if it raised one."""
    return program_of(import_app(settings.app), settings)


def program_of(app: App, settings: Settings) -> Program:
    if not app._handlers:
        raise Misconfigured(f'app {settings.app} has no handler. Add one with @app.handler("topic").')
    named = {topic for _, topics in app._handlers for topic in topics}
    others = tuple(topic for topic in settings.topics if topic not in named)
    routes: dict[str, int] = {}
    for index, (handler, topics) in enumerate(app._handlers):
        if not (topics or others):
            raise Misconfigured(f"Handler {handler.name} has no topic. Pass --topic, or name one in @app.handler().")
        for topic in topics or others:
            _check_name(topic, handler)
            if routes.setdefault(topic, index) != index:
                first = app._handlers[routes[topic]][0].name
                raise Misconfigured(
                    f"Topic {topic} has two handlers, {first} and {handler.name}. A group reads each record "
                    "once: call both from one handler, or run the second in a group of its own."
                )
    if all(topics for _, topics in app._handlers) and settings.topics:
        if others:
            raise Misconfigured(f"No handler of {settings.app} reads topic {others[0]}.{nearest(others[0], named)}")
        routes = {topic: routes[topic] for topic in settings.topics}
    for topic in routes if settings.on_failure == "dead-letter" else ():
        target = settings.dead_letter_topic_of(topic)
        if target == topic or len(target) > 249:
            fault = "the same topic" if target == topic else "a name of more than 249 characters"
            raise Misconfigured(f"dead_letter_topic gives {fault} for the dead letters of {topic}.")
    return Program(app, [handler for handler, _ in app._handlers], routes)


def _check_name(topic: str, handler: UserFunction) -> None:
    try:
        if TOPIC.parse(topic) == (topic,):
            return
    except ValueError:
        pass
    raise Misconfigured(f"Handler {handler.name} names the topic {topic!r}. Kafka takes {TOPIC.expects}.")


def import_app(spec: str) -> App:
    module_name, _, path = spec.partition(":")
    if sys.path[0] != os.getcwd():
        sys.path.insert(0, os.getcwd())
    try:
        found: object = importlib.import_module(module_name)
    except BaseException as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            here = [module.name for module in pkgutil.iter_modules([os.getcwd()])]
            hint = nearest(module_name, here) or " `kafkasup init` writes a first app.py."
            raise Misconfigured(f"app {spec}: there is no module {module_name} in {os.getcwd()}.{hint}") from None
        raise Misconfigured(f"app {spec}: importing {module_name} raised {type(error).__name__}: {error}") from error
    for name in path.split("."):
        if not hasattr(found, name):
            public = [each for each in dir(found) if not each.startswith("_")]
            raise Misconfigured(f"app {spec}: {module_name} has no {name!r}.{nearest(name, public)}")
        found = getattr(found, name)
    if isinstance(found, App):
        return found
    if isinstance(found, type) or not callable(found):
        raise Misconfigured(f"app {spec} is a {type(found).__name__}. It must be an App or a function.")
    app = App()
    try:
        app.handler()(found)
    except TypeError as error:
        raise Misconfigured(f"app {spec}: {error}") from None
    return app
