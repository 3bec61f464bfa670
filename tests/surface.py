"""The commands and their flags. `python -m tests.surface` rewrites the page that lists them."""

from pathlib import Path

import typer.main

from epijax.cli import app

PAGE = Path(__file__).parents[1] / "docs/commands.md"
TABLE_HEAD = "| Flag | Meaning |", "|---|---|"


def commands(group=None, name="epijax"):
    """Each command, with the words that call it."""
    group = group or typer.main.get_command(app)
    for word, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{name} {word}")
        else:
            yield f"{name} {word}", command


def row(option):
    value = "" if option.is_flag else f" {option.metavar or 'VALUE'}"
    meaning = option.help + " Required." * option.required
    return f"| `{' / '.join(option.opts + option.secondary_opts)}{value}` | {meaning} |"


def parameters(command, kind):
    return [parameter for parameter in command.params if parameter.param_type_name == kind]


def commands_page():
    shared_rows = [row(option) for option in parameters(dict(commands())["epijax run"], "option")]
    lines = [
        "# Commands\n",
        "Progress and warnings go to standard error. Bad input gives one message, a non-zero exit "
        "and no output. Many commands share these flags:\n",
        *TABLE_HEAD,
        *shared_rows,
    ]
    for name, command in commands():
        arguments = [
            argument.metavar or argument.name.upper()
            for argument in parameters(command, "argument")
        ]
        options = parameters(command, "option")
        shared_flags = [f"[{option.opts[0]}]" for option in options if row(option) in shared_rows]
        usage = " ".join([name, *arguments, *shared_flags])
        lines += [f"\n## {name}\n", f"`{usage}`\n", " ".join(command.help.split())]
        if own_rows := [row(option) for option in options if row(option) not in shared_rows]:
            lines += ["", *TABLE_HEAD, *own_rows]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(commands_page(), encoding="utf-8")
