"""rvtool report"""

from pathlib import Path

import click

from rvtool.cli.types import FILE


@click.command(short_help="Draw a finished run's plots and HTML report again.")
@click.argument("prefix", type=FILE)
def report(prefix: Path) -> None:
    """Draw PREFIX.html and the plots from the tables at PREFIX, as after a run with --no-plots."""
    from rvtool.scan.finish import redraw

    click.echo(redraw(prefix))
