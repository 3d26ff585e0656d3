"""The `voroprune` command: arguments and printing only."""

import json
import os
import re
import signal
import sys
from collections.abc import Sequence
from contextlib import nullcontext

from voroprune.cli import commands
from voroprune.cli.arguments import build_parser
from voroprune.core import progress
from voroprune.core.display import printable
from voroprune.errors import InputError

# The library's messages name Python's keywords.
_NAMES = r"(max|min)_(error|per_doc|doc_error|grade|overlap|ndcg)|per_doc|(step|batch)_size"
_NAMES += r"|beam_width|work_dir|(?<=budget: )keep|(?<=max_error, )size"
_KEYWORD = re.compile(rf"(?<!\S)({_NAMES})(?=[ ,;]|$)")


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command. Results go to stdout; progress and problems go to stderr."""
    # Like Ctrl-C, a polite kill should clear away unfinished output.
    kills = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    previous = {
        kill: signal.signal(kill, signal.default_int_handler)
        for kill in kills
        if signal.getsignal(kill) != signal.SIG_IGN  # as under nohup
    }
    try:
        options = vars(build_parser().parse_args(argv))
        command, as_json = getattr(commands, options.pop("command")), options.pop("json", False)
        if as_json and options.get("csv"):
            raise InputError("--json and --csv are two formats; give one")
        with progress.shown() if sys.stderr.isatty() else nullcontext():
            facts, text = command(**options)
        output, encoding = json.dumps(facts, indent=2) if as_json else text, sys.stdout.encoding
        encoding = encoding or "utf-8"
        try:
            print(output.encode(encoding, "backslashreplace").decode(encoding), flush=True)
        except BrokenPipeError:  # the reader, such as `head`, has all that it wants
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except InputError as error:
        return _fail(_KEYWORD.sub(lambda word: f"--{word[0].replace('_', '-')}", str(error)), 2)
    except OSError as error:
        return _fail(str(error), 1)
    except MemoryError:
        return _fail("out of memory; try fewer --threads or --probes", 1)
    except KeyboardInterrupt as interruption:
        return _fail(str(interruption) or "interrupted", 130)
    finally:
        for kill, handler in previous.items():
            signal.signal(kill, handler)
    return 0


def _fail(message: str, status: int) -> int:
    print(f"voroprune: error: {printable(message)}", file=sys.stderr)
    return status
