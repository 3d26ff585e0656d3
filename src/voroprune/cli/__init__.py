"""The `voroprune` command. This file turns what happens into output and an exit status."""

import os
import re
import signal
import sys
from collections.abc import Sequence

import click

from voroprune.cli.commands import PROGRAM
from voroprune.core.display import printable
from voroprune.errors import InputError

# The library's messages name Python's keywords, which are shown here as flags.
_NAMES = r"(max|min)_(error|per_doc|doc_error|grade|overlap|ndcg)|per_doc|(step|batch)_size"
_NAMES += r"|beam_width|work_dir|(?<=budget: )keep|(?<=max_error, )size"
_KEYWORD = rf"(?<!\S)({_NAMES})(?=[ ,;]|$)"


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
        # Click's own `main` would word the errors its way, and expand wildcards on Windows.
        with PROGRAM.make_context("voroprune", list(sys.argv[1:] if argv is None else argv)) as ctx:
            output, encoding = PROGRAM.invoke(ctx), sys.stdout.encoding or "utf-8"
        print(output.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except click.exceptions.Exit as shown:  # The help or the version has been printed.
        return shown.exit_code
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "voroprune"
        return _fail(f"{error.format_message().rstrip('.')}; see '{command} --help'", 2)
    except InputError as error:
        return _fail(re.sub(_KEYWORD, lambda word: f"--{word[0].replace('_', '-')}", str(error)), 2)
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
