"""A real `kafkasup console`, and the system's Chromium."""

import contextlib
import re
import shutil
import subprocess

from playwright.sync_api import expect, sync_playwright

from tests.support.supervisor import KAFKASUP, clean_environ
from tests.support.waiting import wait_until

expect.set_options(timeout=45_000)


@contextlib.contextmanager
def console(folder, *arguments, command="console"):
    """Gives its link."""
    log, env = folder / "console.log", clean_environ(RECORDER=str(folder), PYTHONDONTWRITEBYTECODE="1")
    with log.open("wb") as file:
        streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
        process = subprocess.Popen([*KAFKASUP, command, *map(str, arguments)], cwd=folder, env=env, **streams)
    try:
        yield wait_until(lambda: re.search(r"http://\S+(?=\n)", log.read_text()), log.read_text)[0]
    finally:
        process.terminate()
        process.wait(60)
    assert "Exception in" not in log.read_text(), log.read_text()


@contextlib.contextmanager
def page_at(link, **options):
    """It fails on any error of a script, on a pop-up, and on a request to anywhere else."""
    with sync_playwright() as playwright:
        path = shutil.which("chromium") or shutil.which("chromium-browser")
        browser = playwright.chromium.launch(executable_path=path, args=["--disable-quic", "--no-proxy-server"])
        page, wrong = browser.new_page(**{"viewport": {"width": 1280, "height": 860}} | options), []
        page.set_default_timeout(45_000)
        page.on("pageerror", wrong.append)
        page.on("dialog", wrong.append)
        page.on("console", lambda said: "Content Security Policy" in said.text and wrong.append(said.text))
        page.on("request", lambda asked: asked.url.startswith(link.partition("?")[0]) or wrong.append(asked.url))
        page.goto(link)
        yield page
        assert not wrong
