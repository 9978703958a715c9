"""The console in Chromium, against real supervisors."""

import contextlib
import json
import urllib.error
import urllib.request

import pytest
from playwright.sync_api import expect

from tests.support.browser import console, page_at
from tests.support.laptop import Laptop, two_hosts
from tests.support.scene import KEEP_TRYING, keyed
from tests.support.supervisor import kafkasup
from tests.support.waiting import wait_until

MARKUP = "<img src=x onerror=alert(1)>"
APP = """
    from dataclasses import dataclass
    app = App()

    @dataclass
    class Order:
        poison: str = ""
        card: str = ""

    @app.handler(decode=Order)
    def take(record):
        try:
            handle(record)
        except ValueError:
            raise ValueError(record.key.decode() + chr(0xDCFF)) from None
"""


def confirm(page, says, reason=""):
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text(says)
    dialog.get_by_label("Why").fill(reason)
    page.keyboard.press("Enter")
    expect(dialog.get_by_role("heading")).to_contain_text(": done")
    page.keyboard.press("Escape")
    expect(dialog).to_be_hidden()


def test_find_a_stuck_record_skip_it_replay_it_pause_and_resume(scene):
    topic = scene.topic(4)
    scene.write_app(APP)
    a, b = two_hosts(scene, *KEEP_TRYING)
    flags = *Laptop(scene).flags, "-t", topic, "--allow-changes", "--show-values"
    with console(scene.folder, *flags) as link, page_at(link) as page:
        verdict = page.get_by_role("heading", level=1)
        expect(verdict).to_have_text("Nothing is wrong")
        assert "token" not in page.url
        value, headers = {"poison": "raise", "card": "4111"}, {MARKUP: MARKUP}
        [stuck] = scene.produce(
            [{"key": MARKUP, "value": value, "headers": headers, "partition": b.partitions()[0][1]}]
        )
        for words in (f"key {MARKUP}", f"error says: {MARKUP}"):
            expect(page.get_by_role("listitem").filter(has_text="Stuck record")).to_contain_text(words)
        expect(page.locator("[data-chart=lag] .scatterlayer .trace")).to_have_count(1)

        page.get_by_role("button", name="Skip this record").focus()
        page.keyboard.press("Enter")
        confirm(page, "will go to the dead-letter topic", MARKUP)
        assert list(scene.dead_letters()) == [stuck]
        expect(verdict).to_have_text("Nothing is wrong")

        page.get_by_role("navigation").get_by_text("Dead letters").click()
        page.get_by_role("searchbox").fill("no such thing")
        expect(page.get_by_text("No dead letter matches.")).to_be_visible()
        page.get_by_role("searchbox").fill("onerror")
        page.get_by_role("button", name=(name := "{}:{}:{}".format(*stuck))).click()
        expect(page.get_by_role("dialog")).to_contain_text("Order(poison='raise', card='4111')")
        expect(page.get_by_role("dialog")).to_contain_text(f"{MARKUP}: {MARKUP}")
        page.keyboard.press("Escape")
        scene.open_gate("cured")
        page.get_by_label(f"Select {name}").check()
        page.get_by_role("button", name="Replay 1 selected").click()
        confirm(page, "outside the live order")
        assert stuck in scene.history.finished()

        page.get_by_role("navigation").get_by_text("Overview").click()
        page.get_by_role("button", name="Pause").click()
        page.get_by_role("button", name="Next").click()
        confirm(page, "nor on one that joins later")
        expect(verdict).to_have_text("Work is paused")
        assert a.status()["paused"] == b.status()["paused"] == "all topics"
        held = scene.produce(keyed(8, 8))

        page.set_viewport_size({"width": 360, "height": 700})
        for tab in ("Hosts", "Partitions", "Dead letters", "State", "History", "Overview"):
            page.get_by_role("navigation").get_by_text(tab).click()
            expect(verdict).to_have_text("Work is paused" if tab == "Overview" else tab)
            assert page.evaluate("() => document.documentElement.scrollWidth") <= 360, tab
            assert page.locator("main img").count() == 0
        assert not any(map(scene.runs_of, held))
        page.get_by_role("listitem").get_by_role("button", name="Resume").click()
        confirm(page, "will run again")
        scene.wait_finished(held)
    history = Laptop(scene).status()["history"]
    assert [(each["what"].split()[0], each["by"].endswith("(console)")) for each in history] == [
        (each, True) for each in ("resume", "pause", "replay", "skip")
    ]


def ask(url, body=None, **headers):
    request = urllib.request.Request(
        url, body and json.dumps(body).encode(), {k.replace("_", "-"): v for k, v in headers.items()}
    )
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as answer:
            return answer.status, answer.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def test_by_default_it_needs_its_token_changes_nothing_and_shows_no_value(scene):
    scene.topic(1)
    scene.write_app("""
        from kafkasup import State
        app = App()

        @app.handler(state=State("cards"), no_retry=Invalid)
        def keep(record, context):
            context.state = "secret-state"
            handle(record)
    """)
    bad = {"key": "ann", "value": {"poison": "invalid", "card": "secret-value"}, "headers": {"h": "secret-header"}}
    letter, _ = scene.produce([bad, {"key": "bob", "value": {}}])
    scene.start()
    scene.wait_no_lag()
    with console(scene.folder, *Laptop(scene).flags) as link:
        home, token = link.split("?token=")
        assert home.startswith("http://127.0.0.1:")
        own = {"authorization": f"Bearer {token}", "content_type": "application/json"}
        assert ask(link)[0] == 200
        for path in ("", "?token=wrong", "api/overview", f"api/overview?token={token}", "static/main.js"):
            assert ask(home + path)[0] == 401
        for foreign in (
            {"host": "evil.example"},
            {"origin": "http://evil.example"},
            {"origin": "null"},
            {"sec_fetch_site": "same-site"},
        ):
            assert ask(f"{home}api/overview", **own, **foreign)[0] == ask(link, **foreign)[0] == 403
        assert ask(f"{home}api/plan", {"action": "pause"}, **own)[0] == 403
        assert ask(f"{home}api/hosts?page=x", **own)[0] == 400
        wait_until(lambda: "ann" in ask(f"{home}api/dead_letters", **own)[1], "it lists the letter")
        texts = [ask(f"{home}api/{each}", **own)[1] for each in ("letter?id={}:{}:{}".format(*letter), "state")]
        assert "ann" in texts[0] and "bob" in texts[1] and "secret" not in "".join(texts)


@pytest.mark.long
def test_behind_a_proxy_it_takes_a_token_from_a_file_and_the_user_from_a_header(scene):
    scene.topic(1)
    scene.start().wait_running()
    (scene.folder / "token").write_bytes(b"\xef\xbb\xbf" + b"t" * 32 + b"\r\n")
    flags = "--token-file", "token", "--public-host", "ops.example", "--user-header", "X-User", "--allow-changes"
    with console(scene.folder, *Laptop(scene).flags, *flags) as home:
        own = {
            "authorization": "Bearer " + "t" * 32,
            "host": "ops.example",
            "origin": "https://ops.example",
            "x_user": "on-call",
        }
        assert ask(f"{home}api/plan", {"action": "pause"}, **own)[0] == 415
        own["content_type"] = "application/json"
        plan = {"plan": json.loads(ask(f"{home}api/plan", {"action": "limit", "rate": "5"}, **own)[1])["plan"]}
        assert Laptop(scene).status()["limits"] == []
        assert [ask(f"{home}api/confirm", plan, **own)[0] for _ in range(2)] == [200, 409]
    assert [(each["rate"], each["by"]) for each in Laptop(scene).status()["limits"]] == [(5, "on-call (console)")]


@pytest.mark.long
def test_dev_offers_it_and_the_page_says_when_it_is_cut_off(tmp_path):
    app = "import kafkasup\napp = kafkasup.App()\n@app.handler('t', attempts=1)\ndef fail(record): raise KeyError\n"
    (tmp_path / "app.py").write_text(app)
    with contextlib.ExitStack() as browser:
        with console(tmp_path, "--console", command="dev") as link:
            page = browser.enter_context(page_at(link))
            expect(page.get_by_role("heading", level=1)).to_have_text("Nothing is wrong")
            assert kafkasup("send", "t", cwd=tmp_path, typed="x\n").returncode == 0
            page.get_by_role("navigation").get_by_text("Dead letters").click()
            page.get_by_role("button", name="Discard all 1").click()
            confirm(page, "A replay will leave out")
            expect(page.get_by_text("No dead letter is open.")).to_be_visible()
        expect(page.get_by_text("does not answer")).to_be_visible()
