"""python docs/make_commands.py writes docs/commands.md from the commands' own help."""

from pathlib import Path

import click

from rvtool.cli.main import cli
from rvtool.cli.options import SECTIONS


def table(params, context):
    records = (record for param in params if (record := param.get_help_record(context)))
    rows = (
        f"| `{flag}` | {' '.join(words.split())} |".replace("|", "\\|")
        .replace("\\| ", "| ")
        .replace(" \\|", " |")
        for flag, words in records
    )
    return "\n".join(["| option | meaning |", "|---|---|", *rows])


def page():
    parts = ["# Commands", "`python docs/make_commands.py` writes this page from `rvtool COMMAND --help`."]
    for name, command in cli.commands.items():
        context = click.Context(command, show_default=True)
        own = command.sections["Method"] if hasattr(command, "sections") else command.params
        options = [param for param in own if isinstance(param, click.Option)]
        usage = " ".join(["rvtool", name, *command.collect_usage_pieces(context)])
        parts += [f"## {name}", f"    {usage}", " ".join(command.help.split())]
        parts += [table(options, context)] * bool(options)
    parts.append("## Options of all five tests")
    command = cli.commands["multiskat"]
    for title in SECTIONS:
        parts += [f"### {title}", table(command.sections[title], click.Context(command, show_default=True))]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("commands.md").write_text(page())
