from importlib.metadata import version

import pytest
import typer.main

from kafkasup.shared.errors import Misconfigured
from kafkasup.supervisor.cli import cli
from kafkasup.supervisor.commands.places import named_partitions, parse_record
from tests.support.supervisor import kafkasup


def test_version(tmp_path):
    done = kafkasup("--version", cwd=tmp_path)
    assert (done.returncode, done.stdout.partition(",")[0]) == (0, f"kafkasup {version('kafkasup')}")


def test_every_command_but_init_takes_the_same_connection_flags():
    commands = dict(typer.main.get_command(cli).commands)
    commands |= commands.pop("dlq").commands | {f"state {k}": v for k, v in commands.pop("state").commands.items()}
    del commands["init"]
    for name, command in commands.items():
        flags = {flag for parameter in command.params for flag in parameter.opts}
        assert {"--app", "-b", "--brokers", "-g", "--group", "--properties", "-X", "--config"} <= flags, name
        assert {"--run-dir", "--chdir"} <= flags, name


def test_two_different_apps_are_refused(tmp_path):
    done = kafkasup("check", "a:app", "--app", "b:app", "-g", "g", cwd=tmp_path)
    assert (done.returncode, "Two apps are named" in done.stderr) == (78, True)


def test_both_spellings_name_the_same_thing():
    assert parse_record("a.b-1:3:1207") == parse_record("a.b-1[3]@1207") == ("a.b-1", 3, 1207)
    assert named_partitions(["a:0-1"], "ab") == named_partitions(["a[0,1]"], "ab") == [("a", 0), ("a", 1)]
    assert named_partitions(["2", "b[0]"], "ab") == [("a", 2), ("b", 0), ("b", 2)]


@pytest.mark.parametrize("text", ["", "a", "a:", "a[]", "a[1", ":1", "a:1@2", "a[1]:2", "a:-1:2"])
def test_anything_else_is_refused(text):
    with pytest.raises(Misconfigured, match="does not name a record"):
        parse_record(text)
    with pytest.raises(Misconfigured, match="does not name partitions"):
        named_partitions([text], "a")
