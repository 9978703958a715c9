from contextlib import closing

import pytest

from kafkasup.shared.logs import logger
from tests.support.async_forms import ASYNC_FORMS
from tests.support.databases import Database
from tests.support.store_forms import FORMS, each


@pytest.fixture
def form(request):
    kind, name = request.param.split()
    with closing((FORMS | ASYNC_FORMS)[name](Database.new(kind, request))) as made:
        yield made


def pytest_generate_tests(metafunc):
    """A test runs on every database in every form, unless it names some with `on`."""
    named = [mark.args[0] for mark in metafunc.definition.iter_markers("parametrize")]
    if "form" in metafunc.fixturenames and "form" not in named:
        metafunc.parametrize("form", each(), indirect=True)


@pytest.fixture
def logged():
    lines = []
    sink = logger.add(lines.append, diagnose=False)
    yield lines
    logger.remove(sink)
