"""Each relative link of the manual, and each page that the source names, leads to a file and a heading that exist."""

import re
from collections import Counter
from urllib.parse import unquote

from tests.manual.page import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
SOURCES = "shared", "supervisor", "worker", "src", "deploy", "examples", "tests", ".ci"


def prose_of(page):
    return re.sub(r"(?ms)^( *)```.*?^\1```$", "", page.read_text())


def anchors_of(page):
    """As GitHub makes them."""
    anchors, seen = set(), Counter()
    for heading in re.findall(r"(?m)^#+ (.+)", prose_of(page)):
        text = re.sub(r"\[(.*?)\]\(.*?\)", r"\1", heading).strip().lower()
        anchor = re.sub(r"[^\w -]", "", text).replace(" ", "-")
        anchors.add(f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor)
        seen[anchor] += 1
    return anchors


def links_of(page):
    prose = re.sub(r"`[^`\n]*`", "", prose_of(page))
    found = re.findall(r'\]\(([^)\s]+)[^)]*\)|^\[[^\]]+\]: +(\S+)|(?:href|src)="([^"]+)"', prose, re.M)
    return [link for link in map("".join, found) if not re.match(r"\w+:", link)]


def leads_somewhere(link, folder, page=None):
    path, _, anchor = unquote(link).partition("#")
    target = folder / path if path else page
    return target.exists() and (not anchor or target.suffix != ".md" or anchor in anchors_of(target))


def test_the_manuals_links():
    links = [(page, link) for page in PAGES for link in links_of(page)]
    assert len(links) > 100
    broken = [
        f"{page.relative_to(ROOT)}: {link}" for page, link in links if not leads_somewhere(link, page.parent, page)
    ]
    assert not broken, "\n".join(broken)


def test_the_pages_that_source_and_deploy_files_name():
    files = [ROOT / "Makefile", ROOT / "pyproject.toml", *(each for top in SOURCES for each in (ROOT / top).rglob("*"))]
    named = [
        (file, link)
        for file in files
        if file.is_file() and "__pycache__" not in file.parts
        for link in re.findall(r"(?<![\w/])docs/[\w/-]+\.md(?:#[\w-]+)?", file.read_text(errors="replace"))
    ]
    assert len(named) > 20
    broken = [f"{file.relative_to(ROOT)}: {link}" for file, link in named if not leads_somewhere(link, ROOT)]
    assert not broken, "\n".join(broken)
