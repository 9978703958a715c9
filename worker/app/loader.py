"""Imports the user's app."""

import _thread
import importlib
import math
import os
import pkgutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from kafkasup.shared.api.app import App
from kafkasup.shared.api.codec import Codec
from kafkasup.shared.api.context import Context
from kafkasup.shared.api.functions import Handler, Step
from kafkasup.shared.api.middleware import Middleware
from kafkasup.shared.config.producer_settings import check_producer_settings
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.config.sources import EXACTLY_ONCE_INTERVAL_S, refuse_late_settings
from kafkasup.shared.errors import Misconfigured, nearest
from kafkasup.shared.launch import IS_IMPORTING_APP
from kafkasup.worker.app.deadlines import deadline
from kafkasup.worker.app.routes import Routes


@dataclass(frozen=True)
class Program:
    app: App
    handlers: list[Handler]
    routes: Routes
    outermost: list[Callable[[Handler], Middleware]] = field(default_factory=list)
    """Each makes middleware of kafkasup's own for a handler, which stands around the app's."""
    onlooker: Callable[[Step, Handler, Context], Step] | None = None
    """It stands around all else, even interceptors."""

    def needs(self, settings: Settings) -> Settings:
        """What its states make of the settings. Raises Misconfigured."""
        if not self.routes.layouts:
            return settings
        interval_s = settings.commit_interval if "commit_interval" in settings.named else EXACTLY_ONCE_INTERVAL_S
        is_exact = settings.exactly_once or settings.keeps_changelogs
        check_producer_settings(settings := replace(settings, exactly_once=is_exact, commit_interval=interval_s))
        return settings

    def close_stores(self) -> None:
        """The calling thread's connections."""
        for handler in self.handlers:
            if handler.store is not None:
                with deadline("a store's close"):
                    handler.store.close()


def load_program(settings: Settings) -> Program:
    """Runs the user's module. Raises Misconfigured, from the module's own exception if it raised one."""
    Codec._registry, Codec._first_made = settings.registry, None
    program = program_of(import_app(settings), settings)
    timeouts = [handler.own_settings.get("handler_timeout", settings.handler_timeout) for handler in program.handlers]
    Codec._longest_wait_s = min((each or math.inf for each in timeouts), default=math.inf) / 2
    decoders = [each for handler in program.handlers for each in handler.decoders]
    decoders += filter(None, (table._decoder for table in program.app._tables))
    for codec in (Codec._first_made, *(each.codec for each in decoders)):
        if codec is not None:
            codec._check()
    return program


def program_of(app: App, settings: Settings) -> Program:
    if not (app._handlers or app._outboxes):
        raise Misconfigured(f'app {settings.app} has no handler. Add one with @app.handler("topic").')
    routes = Routes(app._handlers, settings, app._on_due)
    return Program(app, routes.handlers, routes)


def refuse_green_threads() -> None:
    """Raises Misconfigured if they have replaced real ones. The Kafka client waits in C, where they cannot switch."""
    if (library := _thread.start_new_thread.__module__.partition(".")[0]) in ("gevent", "eventlet"):
        raise Misconfigured(
            f"The app has let {library} replace Python's threads, and kafkasup cannot work with that. Remove the "
            "monkey-patching from what the app imports. For many calls at once, use more threads or an async handler."
        )


def import_app(settings: Settings) -> App:
    module_name, _, path = (spec := settings.app).partition(":")
    if sys.path[0] != os.getcwd():
        sys.path.insert(0, os.getcwd())
    environ, importing = dict(os.environ), IS_IMPORTING_APP.set(True)
    try:
        if settings.sets_up_django:
            importlib.import_module("django").setup()
        found: object = importlib.import_module(module_name)
    except BaseException as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            here = [module.name for module in pkgutil.iter_modules([os.getcwd()])]
            hint = nearest(module_name, here) or " `kafkasup init` writes a first app.py."
            raise Misconfigured(f"app {spec}: there is no module {module_name} in {os.getcwd()}.{hint}") from None
        raise Misconfigured(f"app {spec}: importing {module_name} raised {type(error).__name__}: {error}") from error
    finally:
        IS_IMPORTING_APP.reset(importing)
    refuse_green_threads()
    refuse_late_settings(settings, environ, os.environ)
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
