"""The manual's examples run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

import netkiln as nk

ROOT = Path(__file__).parent.parent


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", ["README.md", "docs/networks.md", "docs/schedules.md"])
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(blocks(page, "python")), names)
    assert list(tmp_path.glob("build/*/manifest.json"))
    for schedule in blocks(page, "json"):
        Path("mine.json").write_text(schedule)
        nk.compile(names["net"], schedule="mine.json")


def test_the_listed_layers_exist():
    table = (ROOT / "docs/networks.md").read_text().split("| family | functions |")[1].split("\n\n")[0]
    assert [name for name in re.findall(r"`(\w+)`", table) if not hasattr(nk, name)] == []


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
