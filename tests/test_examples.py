"""The scripts in examples/, and the code blocks of the README and docs/."""

import re

import pytest

from tests.common import ROOT_DIRECTORY, run_python

EXPECTED_OUTPUTS = {
    "two_coins": "0.796787980373  0.519583846875",
    "many_datasets": "10,000 CONVERGED",
    "saxony": "EM against NUTS: agree",
    "growing_data": " 5000  agree",
    "guide_assignment": "guides with two components: 480 of 500",
    "cheating": "EM against NUTS: agree",
}
PAGES = [ROOT_DIRECTORY / "README.md", *sorted((ROOT_DIRECTORY / "docs").glob("*.md"))]


def extract_code(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))


@pytest.mark.parametrize("name", EXPECTED_OUTPUTS)
def test_example_prints_expected_output(name, tmp_path):
    assert EXPECTED_OUTPUTS[name] in run_python(ROOT_DIRECTORY / "examples" / f"{name}.py", cwd=tmp_path)


@pytest.mark.parametrize("page", [page for page in PAGES if extract_code(page)], ids=lambda page: page.name)
def test_documentation_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile(extract_code(page), page.name, "exec"), {"__name__": "documentation"})
