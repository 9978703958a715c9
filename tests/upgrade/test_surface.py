"""All that the released code offers its users, the present code offers too. Additions pass, and removals fail."""

import functools
import json
import subprocess
import sys
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.scene import keyed
from tests.support.supervisor import clean_environ
from tests.upgrade.releases import FIRST, PRESENT, SECOND, Releases, environ, release_of
from tests.upgrade.surface import FIRST_SETTINGS, SETTINGS


@pytest.fixture(scope="module")
def surface_of(tmp_path_factory):
    @functools.cache
    def surface(release):
        command = [sys.executable, "-P", Path(__file__).with_name("surface.py")]
        folder, env = tmp_path_factory.mktemp(release), clean_environ(**environ(release))
        found = json.loads(subprocess.check_output(command, cwd=folder, env=env, timeout=120))
        assert release_of(*found["files"]) == release
        return found

    return surface


@pytest.fixture
def surfaces(surface_of, released):
    return surface_of(released), surface_of(PRESENT)


@pytest.mark.parametrize(
    ("part", "examples"),
    [
        ("api", {"kafkasup.App.handler takes no_retry by name", "kafkasup.testing.run takes records at position 1"}),
        ("commands", {"kafkasup start takes --no-pin", "kafkasup seek takes -y", "kafkasup dlq replay takes --id"}),
        ("settings", {"KAFKASUP_PROCS is read", "a set takes threads", 'kafkasup.toml takes order = "none"'}),
    ],
)
def test_nothing_is_taken_away(surfaces, part, examples):
    old, new = (set(surface["offers"][part]) for surface in surfaces)
    assert examples <= old
    assert sorted(old - new) == []


def test_the_released_code_takes_every_pinned_setting(surface_of, released):
    pinned = FIRST_SETTINGS if released == FIRST else SETTINGS
    lines = {f"kafkasup.toml takes {name} = {json.dumps(each)}" for name in pinned for each in pinned[name]}
    assert lines <= set(surface_of(released)["offers"]["settings"])


def test_what_the_second_release_added_is_seen(surface_of):
    offers = surface_of(SECOND)["offers"]
    assert {"kafkasup.schemas.Avro exists", "kafkasup.SendError exists"} <= set(offers["api"])
    assert "kafkasup backfill takes --from" in offers["commands"]


def test_no_call_and_no_subclass_has_to_supply_more(surfaces):
    old, new = (surface["demands"] for surface in surfaces)
    assert "mark" in old["kafkasup.stores.Store"]
    assert {path: more for path in old if (more := set(new.get(path, ())) - set(old[path]))} == {}


def fields(path, value):
    """The path of each field in a JSON value, and its type unless it is null."""
    yield path
    if isinstance(value, dict):
        for name, each in value.items():
            yield from fields(f"{path}.{name}", each)
    elif isinstance(value, list):
        for each in value:
            yield from fields(f"{path}[]", each)
    elif value is not None:
        yield f"{path} is a {'number' if type(value) in (int, float) else type(value).__name__}"


def series(text):
    """A query that names a metric's labels can break if one is added. So their names must stay as they are."""
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            yield f"{sample.name} is a {family.type} by {', '.join(sorted(sample.labels))}"
            yield from (f"{sample.name} has {label}={value}" for label, value in sample.labels.items())


def test_a_running_supervisor_has_the_same_fields_routes_and_metrics(scene, released):
    topic, releases = scene.topic(1), Releases(scene)
    run_dir = scene.folder / "run-a"
    # Some of these take any text, so only a real start shows that their variables are read.
    variables = {"KAFKASUP_GROUP": scene.group, "KAFKASUP_RUN_DIR": str(run_dir), "KAFKASUP_CLIENT_CLIENT_ID": "pinned"}
    variables["KAFKASUP_PROPERTIES"] = "client.properties"
    (scene.folder / "client.properties").write_text(f"bootstrap.servers={scene.kafka.broker.address}")

    def offers(release):
        scene.produce(keyed(1, 1, poison="invalid") + keyed(5, 5))
        flags = "-t", topic, "--procs", 1, "--no-pin", "--http", "127.0.0.1:0"
        supervisor = scene.start_with(flags, run_dir, env=variables | environ(release))
        scene.wait_no_lag()
        assert releases.of_worker(scene.history.runs()[-1].pid) == release
        assert [member.client_id.startswith("pinned") for member in scene.kafka.members(scene.group)] == [True]
        late = "kafkasup_lag_records{", "kafkasup_commit_held_seconds{", "kafkasup_handler_duration_seconds_count{"
        supervisor.wait_for(lambda: all(map(supervisor.get("/metrics")[1].__contains__, late)), "every metric shows")
        for route in ("/healthz", "/readyz"):
            supervisor.wait_for(lambda route=route: supervisor.get(route)[0] == 200, f"{route} answers")
        found = set(series(supervisor.get("/metrics")[1]))
        for command in ("status", "lag", "dlq list"):
            found.update(fields(command, json.loads(releases.command(release, *command.split(), "--json"))))
        assert supervisor.stop() == 0
        return found

    old, new = offers(released), offers(PRESENT)
    assert {"status.workers[].pid is a number", "lag[].owner is a str", "dlq list[].state is a str"} <= old
    assert "kafkasup_records_total is a counter by group, outcome" in old
    assert sorted(old - new) == []
