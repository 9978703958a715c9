"""`kafkasup dev` in a terminal, on the embedded cluster. tests/broker/test_dev.py has it on real Kafka."""

import json
import textwrap

import psutil
import pytest

from tests.support.supervisor import is_alive, kafkasup
from tests.support.terminal import CTRL_C, Terminal
from tests.support.waiting import wait_until

READY = "Ready for records of orders."


def save(folder, body, options="", name="def"):
    head = f'from kafkasup import App, Retry\napp = App()\n@app.handler("orders"{options})\n'
    function = f"{name} handle(record, context):\n{textwrap.indent(textwrap.dedent(body), '    ')}\n"
    (folder / "app.py").write_text(head + function)


def run(folder, *arguments, typed=""):
    done = kafkasup(*arguments, cwd=folder, typed=typed)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_from_an_empty_folder_through_saves_a_syntax_error_and_a_replay(tmp_path):
    run(tmp_path, "init")
    with (tmp_path / "kafkasup.toml").open("r+") as file:  # A login for production is no obstacle.
        text = file.read().replace('# "security.protocol"', '"security.protocol"')
        file.seek(0), file.truncate(), file.write(text)
    with Terminal("dev", cwd=tmp_path, env={"PATH": "", "PYTHONDONTWRITEBYTECODE": ""}) as dev:
        dev.expect("embedded cluster", READY)
        run(tmp_path, "send", "orders", "--key", "k", "--header", "a=b", typed="hi \x1b[2J\n")
        dev.expect("@0  key=k  [a=b]  hi \\x1b[2J", "with 7 bytes", "ok      handle")
        assert "already running" in kafkasup("dev", cwd=tmp_path).stderr

        save(tmp_path, 'context.send("shares", 6 // int(record.value), key=record.key)')
        dev.expect("app.py has changed", READY)
        run(tmp_path, "send", "orders", "--key", "k", typed="0\n3\n")
        shown = dev.expect('app.py", line 5, in handle', "ZeroDivisionError", "attempt 3", "dead-letter topic")
        assert "kafkasup/worker" not in shown
        dev.expect("sent    shares  key=k  2", "ok      handle")

        save(tmp_path, "def (")
        dev.expect("SyntaxError")
        run(tmp_path, "send", "orders", "--key", "k", typed="1\n")
        dev.expect("sent    shares  key=k  6")

        # Two saves of one size within a second, which Python's cache of bytecode cannot tell apart.
        for number in (7, 8):
            save(tmp_path, f'context.send("shares", {number}, key=record.key)')
            dev.expect("app.py has changed", READY)
        run(tmp_path, "send", "orders", "--key", "k", typed="1\n")
        dev.expect("sent    shares  key=k  8")
        assert "Replayed 1; 0 failed" in run(tmp_path, "dlq", "replay")
        lines = run(tmp_path, "tail", "shares", "--json").splitlines()
        assert [json.loads(line)["value"] for line in lines] == ["2", "6", "8", "8"]
        assert dev.text().count("ok      handle") == 4
        assert "cannot look a record up" in kafkasup("tail", "shares", "--from", "-1h", cwd=tmp_path).stderr

        family = psutil.Process(dev.process.pid).children(recursive=True)
        dev.type(CTRL_C)
        assert dev.wait() == 0
        assert len(family) >= 2 and not any(is_alive(each.pid) for each in family)
        assert b"\x1b[2J" not in dev.raw


def test_a_breakpoint_has_a_prompt_that_outlasts_a_timeout_and_a_save(tmp_path):
    save(tmp_path, "total = 6 * int(record.value)\nbreakpoint()\nprint('after', total)", ", timeout=0.1, attempts=1")
    with Terminal("dev", "--threads", 4, cwd=tmp_path) as dev:
        dev.expect(READY)
        run(tmp_path, "send", "orders", "--key", "k", typed="7\n8\n")
        dev.expect("(Pdb) ")
        (tmp_path / "other.py").write_text("")
        dev.expect("The reload waits")
        dev.type("import time; time.sleep(1.5); print('total is', total)\n")
        dev.expect("total is 42", "(Pdb) ")
        dev.type("total = 1\nc\n")
        dev.expect("after 1", "ok      handle", "(Pdb) ")
        assert "total is 42" in dev.text() and "dead-letter" not in dev.text()
        dev.type(CTRL_C)
        assert dev.wait() == 0
        assert dev.echoes()


@pytest.mark.long
def test_async_handlers_take_turns_at_the_prompt_and_quit_ends_it_all(tmp_path):
    body = "if record.attempt == 1: raise Retry(after=0.1)\nbreakpoint()\ncontext.send('out', record.value)"
    save(tmp_path, body, ", attempts=2", "async def")
    with Terminal("dev", cwd=tmp_path) as dev:
        dev.expect(READY)
        run(tmp_path, "send", "orders", "--key", "k", typed="a\nb\n")
        dev.expect("later   handle raised Retry", "(Pdb) ")
        dev.type("c\n")
        dev.expect("sent    out  a", "(Pdb) ")
        dev.type("q\n")
        assert dev.wait() == 0
        assert "dead-letter" not in dev.text() and "sent    out  b" not in dev.text()


@pytest.mark.long
def test_it_waits_for_an_app_that_is_broken_from_the_start_and_dies_with_its_command(tmp_path):
    save(tmp_path, "def (")
    with Terminal("dev", cwd=tmp_path) as dev:
        dev.expect("SyntaxError", "Mend that and save")
        run(tmp_path, "send", "orders", typed="early\n")
        save(tmp_path, "pass")
        dev.expect(READY, "early", "ok      handle")
        family = psutil.Process(dev.process.pid).children(recursive=True)
        dev.process.kill()
        wait_until(lambda: not any(is_alive(each.pid) for each in family), "its processes end")
    assert "No supervisor is running" in kafkasup("status", cwd=tmp_path).stderr


def test_it_joins_no_group_whose_records_it_would_commit_unwritten(tmp_path, no_broker):
    done = kafkasup("dev", "-b", no_broker, "--group", "shop", cwd=tmp_path)
    assert (done.returncode, "--write" in done.stderr) == (78, True)


@pytest.mark.long
def test_it_watches_what_the_app_imports_and_new_folders_but_no_virtual_environment(tmp_path):
    home, library = tmp_path / "service", tmp_path / "src/shop/prices.py"
    for file in (home / "venv/pyvenv.cfg", home / "venv/lib/installed.py", library):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    library.write_text("def (")
    (home / "app.py").write_text(
        "import shop.prices, kafkasup\napp = kafkasup.App()\napp.handler('orders')(lambda _: 0)"
    )
    with Terminal("dev", "--chdir", "service", cwd=tmp_path, env={"PYTHONPATH": str(tmp_path / "src")}) as dev:
        dev.expect("SyntaxError", "Mend that and save")
        library.write_text("")
        dev.expect("prices.py has changed", READY)
        (home / "venv/lib/installed.py").write_text("# upgraded")
        run(tmp_path, "send", "orders", "--chdir", home, typed="x\n")
        assert "has changed" not in dev.expect("ok  ")
        (home / "new/inner").mkdir(parents=True)
        for text in ("{}", "[]"):
            (home / "new/inner/order.avsc").write_text(text)
            dev.expect("order.avsc has changed", READY)


def test_it_shows_state_timers_windows_and_tables_and_keeps_state_over_a_save(tmp_path):
    source = """
        from kafkasup import App, State
        app, counts, sums = App(), State("counts", int), State("sums", int, window=1, grace=3)
        prices = app.table("prices", decode="json")

        @app.handler("orders", state=counts)
        def handle(record, context):
            context.state = (context.state or 0) + {}
            context.set_timer("soon", after=0.2)

        @app.on_timer(counts)
        def ring(timer, context):
            context.send("sales", b"", key=timer.key)

        @app.handler("sales", state=sums, key=lambda record: "all")
        def add(record, context):
            context.state = prices.get(record.key)

        @app.on_close(sums)
        def closed(window, context):
            context.send("totals", context.state)
    """
    (tmp_path / "app.py").write_text(textwrap.dedent(source.format(1)))
    with Terminal("dev", cwd=tmp_path) as dev:
        dev.expect("Ready for records of")
        run(tmp_path, "send", "prices", "--key", "k", typed="25\n")
        run(tmp_path, "send", "orders", "--key", "k", typed="x\n")
        dev.expect("state   counts  key=k  1", "timer   soon is set for", "timer soon of counts  key=k", "ok      ring")
        dev.expect("sales[", "state   sums  key=all", "closing sums  key=all", "sent    totals  25")
        (tmp_path / "app.py").write_text(textwrap.dedent(source.format(10)))
        dev.expect("app.py has changed", "Ready for records of")
        run(tmp_path, "send", "orders", "--key", "k", typed="x\n")
        dev.expect("state   counts  key=k  11")
