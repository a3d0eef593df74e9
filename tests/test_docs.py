"""The manual's examples run, its links resolve, and its tables match the code."""

import os
import re
import subprocess
import sys
from dataclasses import fields

import pytest

from sessions_app.conf import Conf, setting_name
from tests.support.processes import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
pytestmark = pytest.mark.sqlite_only


def name_of(page):
    return page.name


def read(name):
    return (ROOT / name).read_text()


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


@pytest.mark.e2e
@pytest.mark.parametrize("page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=name_of)
def test_a_pages_examples_run_as_one_file(page, deployment, tmp_path):
    code = "\n".join(EXAMPLE.findall(page.read_text()))
    if "http://127.0.0.1:8088" in code:
        code = code.replace("http://127.0.0.1:8088", deployment.serve(worker=True).url)
    (tmp_path / "test_page.py").write_text(code)
    # As a reader would run it: outside Django, and with no model that could be reached.
    ours = ("AGENTHOST_", "DJANGO_", "PYTEST_")
    env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    env |= {"OPENAI_API_KEY": "unused", "OPENAI_BASE_URL": "http://127.0.0.1:9/v1"}
    if "agenthost.run(" in code:
        migrate = [sys.executable, "-m", "agenthost", "migrate"]
        subprocess.run(migrate, cwd=tmp_path, env=env, capture_output=True, check=True)
    command = [sys.executable, *(["-m", "pytest"] if "def test_" in code else []), "test_page.py"]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings], path


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/([\w-]+\.md)", read("README.md")))
    assert listed == {page.name for page in ROOT.glob("docs/*.md")}


def test_every_setting_is_listed_with_its_default():
    listed = dict(re.findall(r"^\| `(\w+)` \| (.*?) \|", read("docs/settings.md"), re.MULTILINE))
    for field in fields(Conf):
        assert (name := setting_name(field.name)) in listed
        if field.type in (int, float):
            assert float(listed[name].replace(",", "")) == field.default, name


def test_the_architecture_page_lists_every_folder():
    folders = {path.name for path in (ROOT / "agenthost").iterdir() if path.is_dir()} - {"__pycache__"}
    assert set(re.findall(r"`(\w+)/`", read("docs/architecture.md"))) - {"agenthost"} == folders
