import re
from pathlib import Path

from rvtool.cli.main import cli

ROOT = Path(__file__).parents[1]


def test_the_api_example_runs_and_finds_its_effect():
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python-api.md").read_text(), re.DOTALL)
    names = {}
    exec(example, names)
    assert names["result"].p.value < 1e-4


def test_the_manual_names_only_options_that_exist():
    known = {flag for command in cli.commands.values() for option in command.params for flag in option.opts}
    for page in ("README.md", "docs/inputs.md", "docs/outputs.md", "docs/methods.md"):
        text = (ROOT / page).read_text().partition("## Coming from")[0]
        assert set(re.findall(r"--[a-z][\w-]+", text)) <= known | {"--help"}, page
