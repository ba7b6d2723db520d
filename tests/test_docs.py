import re
import shlex
from pathlib import Path

import pytest

from jaxreg import cli
from jaxreg.cli.schema import Variant
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "python" in dict(blocks(p))], ids=lambda p: p.stem
)
def test_the_code_on_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for language, code in blocks(page):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        elif language == "yaml":  # Its first line is a comment with its name.
            Path(code.split()[1]).write_text(code, encoding="utf-8")
        elif language == "sh":
            for words in re.findall(r"^jaxreg (.*)", code, re.M):
                assert cli.main(shlex.split(words)) == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")
    ):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_every_config_key_is_documented():
    text = (ROOT / "docs/config.md").read_text(encoding="utf-8")
    keys = [field.alias or name for name, field in Variant.model_fields.items()]
    assert [key for key in keys if f"`{key}`" not in text] == []
