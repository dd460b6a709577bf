"""The layout of `--help`: commands and options under headings, in plain text.

Typer has headings only in its boxed layout, which always prints an argument's Python type, such as <list[str]>.
"""

from collections import defaultdict
from typing import Any

from typer.core import TyperArgument, TyperCommand, TyperGroup

OPTIONS_BY_HEADING = {
    "Cells": "--tissue --tissue-table --terms --no-quality --level --count --transform --onto --one-scale",
    "Clusters of cells": "--vote-by --shared-clusters --review",
    "Reading files of cells": "--samples --layer --values --profiles --link",
    "Images": "--group-by --skip-bad --regions --cores --cells --slide",
    "Running the job": "--workers --device --engine --dry-run --force --set",
    "Ray cluster": "--address --no-wait --kuberay",
}
HEADING_OF_OPTION = {name: heading for heading, names in OPTIONS_BY_HEADING.items() for name in names.split()}

Rows = dict[str, list[tuple[str, str]]]
"""The names and explanations under each heading."""


def _write_sections(formatter: Any, sections: Rows) -> None:
    for heading, rows in sections.items():
        if rows:
            with formatter.section(heading):
                formatter.write_dl(rows)


class Command(TyperCommand):
    """A command whose help lists its options under their headings."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: Rows = {heading: [] for heading in ("Arguments", "Options", *OPTIONS_BY_HEADING)}
        parameters: list[Any] = self.get_params(ctx)
        for parameter in parameters:
            if isinstance(parameter, TyperArgument):
                sections["Arguments"].append((str(parameter.metavar), str(parameter.help)))
            else:
                heading = HEADING_OF_OPTION.get(parameter.opts[0], "Options")
                sections[heading].append(parameter.get_help_record(ctx))
        _write_sections(formatter, sections)


class Group(TyperGroup):
    """A group whose help lists its commands under their headings, each with its whole summary."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        sections: Rows = defaultdict(list)
        commands: dict[str, Any] = dict(self.commands)
        for name, command in commands.items():
            summary = command.help.partition("\n\n")[0]
            sections[command.rich_help_panel or "Commands"].append((name, summary))
        _write_sections(formatter, sections)
