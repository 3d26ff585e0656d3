"""The command line's grammar. An option that is not given keeps its default in the library."""

import argparse
from typing import Any, NoReturn

from voroprune.errors import InputError
from voroprune.kernels.gpu import DEVICES
from voroprune.methods import DEFAULT, EFFORTS, METHODS, NORMS

_COLLECTION = ".npz, .npy files, Parquet, a PLAID index, a LanceDB table or a Qdrant collection"
_TARGET = "NAME.npz, NAME.parquet, NAME.lance, a Qdrant URL, qdrant:FOLDER, or a folder"
_DTYPES = ("float16", "float32", "float64")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see '{self.prog} --help'")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="voroprune",
        description="Shrink late-interaction (ColBERT, ColPali) indexes, and see what it costs.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, default=argparse.SUPPRESS)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary, add_arguments in (
        ("demo", "Shrink a packaged sample of ColBERTv2 vectors.", _demo),
        ("shrink", "Write a smaller copy of a collection.", _shrink),
        ("rank", "Save the Voronoi order, to cut at any budget later.", _rank),
        ("evaluate", "Compare search on a full and a shrunk collection.", _evaluate),
        ("curve", "Show what each of many budgets would cost.", _curve),
        ("report", "Write a page that shows what shrinking would cost.", _report),
        ("explain", "Show what becomes of each token of one document.", _explain),
        ("analyse", "Show which tokens survive, and how heuristics agree.", _analyse),
        ("info", "Check and describe a collection, a ranking or a profile.", _info),
        ("convert", "Copy a collection into another format.", _convert),
        ("encode", "Turn texts into vectors (needs the extra 'encode').", _encode),
    ):
        command = commands.add_parser(
            name, help=summary, description=summary, argument_default=argparse.SUPPRESS
        )
        add_arguments(command)
        command.add_argument("--json", action="store_true", help="print the result as JSON")
    return parser


def _shrink(command: argparse.ArgumentParser) -> None:
    command.add_argument("source", metavar="SOURCE", help=_COLLECTION)
    command.add_argument("target", metavar="TARGET", help=_TARGET)
    add = command.add_argument_group(
        "budget (with none, a shrunk SOURCE has only its added documents shrunk)"
    ).add_argument
    add("--keep", type=_share, metavar="SHARE", help="share of vectors to keep: 0.25 or 25%%")
    add("--max-error", type=float, metavar="E", help="keep as few as hold Mean Error within E")
    add("--size", metavar="BYTES", help="keep as many as fit into a TARGET of 2GB, 500MiB, ...")
    add("--min-overlap", type=_share, metavar="SHARE", help="keep this much of each top ten")
    add("--min-ndcg", type=_share, metavar="SHARE", help="keep this share of nDCG@10")
    add("--profile", metavar="TARGET|FILE", help="shrink as an earlier run did")
    add("--per-doc", action="store_true", help="keep that share of every document")
    add("--min-per-doc", type=int, metavar="N", help="keep at least N in a document (default 1)")
    add("--max-per-doc", type=int, metavar="N", help="keep at most N in a document")
    add("--max-doc-error", type=float, metavar="E", help="hold each document's Mean Error within E")
    _questions(command.add_argument_group("queries, which inform refit and measure the result"))
    method = command.add_argument_group("method")
    _method_options(method)
    method.add_argument("--ranking", metavar="FILE", help="voronoi: a saved ranking of SOURCE")
    output = command.add_argument_group("output")
    output.add_argument("--save-profile", metavar="FILE", help="save this run's profile")
    output.add_argument("--nbits", type=int, choices=(1, 2, 4, 8), help="for a PLAID target")
    _dtype(output)
    _overwrite(output)
    running = command.add_argument_group("running")
    _threads(running)
    _device(running)
    add = running.add_argument
    add("--engine", choices=("local", "ray"), help="default: local")
    add("--address", help="a Ray cluster to join (default: start one here)")
    add("--work-dir", metavar="FOLDER", help="for checkpoints (default: beside TARGET)")
    add("--dry-run", action="store_true", help="only estimate time, memory and size")


def _method_options(group: Any, nargs: str | None = None) -> None:
    add = group.add_argument
    names = f"{', '.join(METHODS)} (default {DEFAULT})"
    add("--method", choices=METHODS, nargs=nargs, metavar="M", help=names)
    add("--norms", choices=NORMS, help="lengths of merged vectors (default: what suits the store)")
    add("--effort", choices=EFFORTS, help="refit: speed or quality (default normal)")
    _ranking_options(group)
    add("--beam-width", type=int, metavar="N", help="voronoi-beam: sets kept (default 3)")
    add("--stopwords", metavar="FILE", help="stopwords: your own list (default: English)")
    _vocabulary(group)


def _questions(group: Any, required: bool = False) -> None:
    add = group.add_argument
    add("--queries", required=required, metavar="Q", help="vectors, or texts in JSONL or TSV")
    add("--qrels", metavar="R", help="relevance labels, in TREC or BEIR form")
    add("--ids", metavar="FILE", help="what the labels call each document, in order")
    add("--model", help="encodes text queries (default: the one that the index records)")


def _vocabulary(group: Any) -> None:
    group.add_argument("--vocabulary", metavar="FILE", help="vocab.txt or tokenizer.json")


def _dtype(group: Any) -> None:
    group.add_argument("--dtype", choices=_DTYPES, help="for files (default: as in SOURCE)")


def _rank(command: argparse.ArgumentParser) -> None:
    command.add_argument("source", metavar="SOURCE", help=_COLLECTION)
    command.add_argument("target", metavar="RANKING", help="the file to write")
    _ranking_options(command)
    _overwrite(command)
    _device(command)
    _threads(command)


def _ranking_options(group: Any) -> None:
    add = group.add_argument
    add("--protect", type=int, metavar="N", help="leave each document's first N tokens alone")
    add(
        "--probes",
        type=_count_or_path,
        metavar="N|FILE",
        help="a count (voronoi), or query vectors",
    )
    add("--seed", type=int, metavar="S", help="seed of the probes (default 0)")
    add("--relu", action="store_true", help="voronoi: count a negative score as 0")
    add("--step-size", type=int, metavar="N", help="voronoi: removals between redraws (default 1)")


def _evaluate(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("full", metavar="FULL", help=_COLLECTION)
    add("small", metavar="SMALL", help="the same documents, shrunk")
    _questions(command, required=True)
    add("--exhaustive", action="store_true", help=argparse.SUPPRESS)
    add("--min-grade", type=int, metavar="G", help="least grade for MRR and recall (default 1)")
    _device(command)
    _threads(command)


def _curve(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("source", metavar="SOURCE", help=_COLLECTION)
    add("--keep", type=_share, nargs="+", metavar="SHARE", help="default: seven, from 75%% to 6%%")
    add("--per-doc", action="store_true", help="keep those shares of every document")
    _questions(command.add_argument_group("queries"))
    _method_options(command.add_argument_group("method"), nargs="+")
    _threads(command)
    _csv(command)


def _report(command: argparse.ArgumentParser) -> None:
    command.add_argument("source", metavar="SOURCE", help=_COLLECTION)
    command.add_argument("page", metavar="PAGE.html", help="the file to write")
    _questions(command)
    _vocabulary(command)
    _grid(command)
    _overwrite(command)
    _threads(command)


def _explain(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("source", metavar="SOURCE", help=_COLLECTION)
    add("document", metavar="ID", help="the document's id")
    add("--keep", type=_share, metavar="SHARE", help="of the whole collection (default 0.25)")
    add("--method", choices=METHODS, metavar="M", help=f"as in shrink (default {DEFAULT})")
    add("--norms", choices=NORMS, help="as in shrink")
    add("--protect", type=int, metavar="N", help="as in shrink")
    add("--query", metavar="TEXT|ID", help="a text; or with --queries, the id of one of those")
    add("--queries", metavar="Q", help="vectors, or texts in JSONL or TSV")
    add("--model", help="encodes a text (default: the one that the index records)")
    _vocabulary(command)
    _grid(command)
    _threads(command)
    _csv(command)


def _demo(command: argparse.ArgumentParser) -> None:
    command.add_argument("--page", metavar="FILE", help="the report (default: a temporary file)")
    _overwrite(command)
    _threads(command)


def _grid(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--grid", metavar="RxC[+N]", help="patches: 32x32, or 16x16+1 after 1 token"
    )


def _csv(command: argparse.ArgumentParser) -> None:
    command.add_argument("--csv", action="store_true", help="print the table as CSV")


def _analyse(command: argparse.ArgumentParser) -> None:
    command.add_argument("source", metavar="SOURCE", help=_COLLECTION)
    command.add_argument("--keep", type=_share, metavar="SHARE", help="default: 0.5")
    _ranking_options(command)
    _vocabulary(command)
    _threads(command)


def _info(command: argparse.ArgumentParser) -> None:
    command.add_argument("source", metavar="SOURCE")


def _convert(command: argparse.ArgumentParser) -> None:
    command.add_argument("source", metavar="SOURCE", help=_COLLECTION)
    command.add_argument("target", metavar="TARGET", help=_TARGET)
    _dtype(command)
    _overwrite(command)


def _encode(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("texts", metavar="TEXTS", help="a JSONL or TSV file, gzipped or not, or a BEIR folder")
    add("target", metavar="TARGET", help=_TARGET)
    add("--as-queries", action="store_true", help="encode queries, not documents")
    add("--model", help="a model name or folder (default: colbert-ir/colbertv2.0)")
    add("--length", type=int, metavar="N", help="cut documents at N tokens (default: the model's)")
    add("--attention", action="store_true", help="also store weights for --method attention")
    add("--batch-size", type=int, metavar="N", help="texts in one forward pass (default 16)")
    _overwrite(command)


def _overwrite(command: Any) -> None:
    command.add_argument("--overwrite", action="store_true", help="replace output that exists")


def _threads(command: Any) -> None:
    command.add_argument("--threads", type=int, metavar="N", help="default: one for each core")


def _device(command: Any) -> None:
    command.add_argument("--device", choices=DEVICES, help="default: cpu; cuda does not run refit")


def _share(text: str) -> float:
    try:
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a share such as 0.25 or 25%") from None


def _count_or_path(text: str) -> int | str:
    try:
        return int(text.replace(",", ""))
    except ValueError:
        return text


class _Version(argparse.Action):
    """Unlike argparse's own action, this looks the version up only when it is asked for."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> NoReturn:
        from importlib.metadata import version

        print(f"voroprune {version('voroprune')}")
        parser.exit()
