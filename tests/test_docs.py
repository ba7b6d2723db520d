import re
import shlex
import tomllib
from pathlib import Path

import pytest

import jaxreg
from jaxreg import cli
from jaxreg.cli.schema import Variant
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
LINK = re.compile(r"\]\((?!http)([^)#]*)#?([^)]*)\)")


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "python" in dict(blocks(p))], ids=lambda p: p.stem
)
def test_the_code_on_a_page_runs(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for language, code in blocks(page):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        elif language == "text":  # What the code before it prints.
            assert " ".join(code.split()) in " ".join(capsys.readouterr().out.split())
        elif language == "yaml":  # Its first line is a comment with its name.
            Path(code.split()[1]).write_text(code, encoding="utf-8")
        elif language == "sh":
            for words in re.findall(r"^jaxreg (.*)", code, re.M):
                assert cli.main(shlex.split(words)) == 0


def links(page):
    found = LINK.findall(page.read_text(encoding="utf-8"))
    return [((page.parent / file).resolve() if file else page, anchor) for file, anchor in found]


def anchors(page):
    """As GitHub makes them: in lower case, without punctuation, and with hyphens for spaces."""
    prose = re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.M | re.S)
    headings = re.findall(r"^#+ (.*)", prose, re.M)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, anchor in links(page):
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_readme_links_to_every_page():
    linked = {target for target, _ in links(ROOT / "README.md")}
    assert [page for page in PAGES[1:] if page.resolve() not in linked] == []


def test_the_package_and_the_changelog_have_the_same_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    released = re.findall(r"^## (\d.*)", (ROOT / "CHANGELOG.md").read_text(encoding="utf-8"), re.M)
    assert jaxreg.__version__ == project["version"] == released[0]


def test_every_config_key_is_documented():
    pages = ["docs/reference/config-keys.md", "docs/reading-data.md"]
    text = "".join((ROOT / page).read_text(encoding="utf-8") for page in pages)
    keys = [field.alias or name for name, field in Variant.model_fields.items()]
    assert [key for key in keys if f"`{key}`" not in text] == []
