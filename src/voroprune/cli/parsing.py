"""What every command adds to click: lists after one flag, headings, and the library's defaults."""

import os
import re
import sys
from contextlib import nullcontext
from itertools import takewhile
from typing import Any

import click
from click import Option

from voroprune.cli.actions import run
from voroprune.core import progress

_FLAG = re.compile(r"--?[A-Za-z][\w-]*(=.*)?", re.DOTALL)
_JSON = Option(["--json"], is_flag=True, help="print the result as JSON")


class Command(click.Command):
    """Each keyword is a heading in the help, with the options that stand under it."""

    def __init__(
        self, name: str, summary: str, params: list, epilog: str = "", **headed: list[Option]
    ) -> None:
        self.sections = headed | {"options": [p for p in params if isinstance(p, Option)] + [_JSON]}
        self.arguments = [param for param in params if isinstance(param, click.Argument)]
        self.options = [option for section in self.sections.values() for option in section]
        params = [*self.arguments, *self.options]
        super().__init__(name, params=params, help=summary, short_help=summary, epilog=epilog)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, options in self.sections.items():
            with formatter.section(title.capitalize()):
                formatter.write_dl(list(filter(None, (o.get_help_record(ctx) for o in options))))

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Click takes one value for each flag, and would mistake an id such as -5 for a flag."""
        valued = {option.opts[0]: option for option in self.options if not option.is_flag}
        end = args.index("--") if "--" in args else len(args)
        words, options, arguments = args[:end], list[str](), list[str]()
        while words:
            if (word := words.pop(0)) not in valued:
                (options if _FLAG.fullmatch(word) else arguments).append(word)
            elif values := list(takewhile(lambda value: not _FLAG.fullmatch(value), words)):
                count = len(values) if valued[word].multiple else 1
                options += [f"{word}={words.pop(0)}" for _ in range(count)]
            else:
                ctx.fail(f"{word} needs a value")
        return super().parse_args(ctx, [*options, "--", *arguments, *args[end + 1 :]])

    def invoke(self, ctx: click.Context) -> str:
        """Run the command with what was typed and nothing else, and return the text to print."""
        given: dict[str, Any] = {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in ctx.params.items()
            if ctx.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE
        }
        arguments = [given.pop(argument.opts[0]) for argument in self.arguments]
        formats = [name for name in ("json", "csv") if given.pop(name, False)]
        if len(formats) > 1:
            ctx.fail("--json and --csv are two formats; give one")
        if ":" in str(given.get("method")) and not sys.flags.safe_path:
            # As with `python -m`, the module of `module:Class` may lie in the working folder.
            sys.path.insert(0, folder := os.path.realpath(os.curdir))
            ctx.call_on_close(lambda: sys.path.remove(folder))
        try:
            with progress.shown() if sys.stderr.isatty() else nullcontext():
                return run(str(self.name), arguments, given, *formats)
        except BrokenPipeError as error:  # Unlike a closed stdout, this one is a failure.
            raise OSError(str(error)) from error
