import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

from rvtool.cli.main import cli
from tests.reference import read_tsv

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_api_example_runs_and_finds_its_effect():
    names = {}
    exec("\n".join(blocks("docs/python-api.md", "python")), names)
    assert names["result"].p.value < 1e-4


def test_the_tutorial_runs_and_finds_what_it_says(tmp_path):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    script = "\n".join(blocks("docs/tutorial.md", "sh"))
    subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=environment, check=True)
    hits = {row["gene"] for row in read_tsv(tmp_path / "scan.genes.tsv") if row["significant"] == "yes"}
    assert hits == set((tmp_path / "study.planted.txt").read_text().split())
    assert all(gene in (ROOT / "docs/tutorial.md").read_text() for gene in hits)
    assert (tmp_path / "merged.tsv").read_bytes() == (tmp_path / "scan.tsv").read_bytes()


def test_the_command_reference_is_current():
    page = runpy.run_path(str(ROOT / "docs/make_commands.py"))["page"]()
    assert (ROOT / "docs/commands.md").read_text() == page, "run python docs/make_commands.py"


def test_the_manual_names_only_options_and_files_that_exist():
    known = {flag for command in cli.commands.values() for option in command.params for flag in option.opts}
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        text = page.read_text()
        assert all((page.parent / link).exists() for link in re.findall(r"]\((?!#)([^)#]+)", text)), page
        ours = re.sub(
            r"(python -m|dask|gcta|plink2|bcftools|regenie) [^`\n]*", "", text.partition("## Coming from")[0]
        )
        assert set(re.findall(r"--[a-z][\w-]+", ours)) <= known | {"--help"}, page
