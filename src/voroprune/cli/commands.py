"""Every command and its options. An option that is not given keeps its default in the library."""

from typing import Any

import click
from click import Argument, Choice

from voroprune.cli.parsing import Command
from voroprune.kernels.gpu import DEVICES
from voroprune.methods import DEFAULT, EFFORTS, METHODS, NORMS


def option(flag: str, text: str, kind: Any = str, **settings: Any) -> click.Option:
    """An option as the help shows it: `--seed S` takes a value, and `--relu` takes none."""
    name, _, metavar = flag.partition(" ")
    if kind is str and not metavar:
        return click.Option([name], help=text, is_flag=True, **settings)
    return click.Option([name], help=text, type=kind, metavar=metavar or None, **settings)


def share(text: str) -> float:
    try:
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a share such as 0.25 or 25%") from None


def count_or_path(text: str) -> int | str:
    try:
        return int(text.replace(",", ""))
    except ValueError:
        return text


_STORES = ".npz, .npy files, Parquet, a PLAID index, a LanceDB table or a Qdrant collection"
_TARGETS = "NAME.npz, NAME.parquet, NAME.lance, a Qdrant URL, qdrant:FOLDER, or a folder"
_METHODS = f"{', '.join(METHODS)}, or your own as module:Class (default {DEFAULT})"
_QUERIES = "vectors, or texts in JSONL or TSV"
_DTYPES = ("float16", "float32", "float64")

SOURCE, TARGET = Argument(["source"], help=_STORES), Argument(["target"], help=_TARGETS)
CSV = option("--csv", "print the table as CSV")
DEVICE = option("--device", "default: cpu; cuda does not run refit", Choice(DEVICES))
DTYPE = option("--dtype", "for files (default: as in SOURCE)", Choice(_DTYPES))
GRID = option("--grid RxC[+N]", "patches: 32x32, or 16x16+1 after 1 token")
METHOD = option("--method M", _METHODS)
MODEL = option("--model NAME", "encodes text queries (default: the one that the index records)")
NORM = option("--norms", "of merged vectors (default: what suits the store)", Choice(NORMS))
OVERWRITE = option("--overwrite", "replace output that exists")
PER_DOC = option("--per-doc", "keep the same share of every document")
PROTECT = option("--protect N", "leave each document's first N tokens alone", int)
QUERIES = option("--queries Q", _QUERIES)
THREADS = option("--threads N", "default: one for each core", int)
VOCABULARY = option("--vocabulary FILE", "vocab.txt or tokenizer.json")
LABELS = [
    option("--qrels R", "relevance labels, in TREC or BEIR form"),
    option("--ids FILE", "what the labels call each document, in order"),
]
RANKING_OPTIONS = [
    PROTECT,
    option("--probes N|FILE", "a count (voronoi), or query vectors", count_or_path),
    option("--seed S", "seed of the probes (default 0)", int),
    option("--relu", "voronoi: count a negative score as 0"),
    option("--step-size N", "voronoi: removals between redraws (default 1)", int),
]
METHOD_OPTIONS = [
    NORM,
    option("--effort", "refit: speed or quality (default normal)", Choice(EFFORTS)),
    *RANKING_OPTIONS,
    option("--beam-width N", "voronoi-beam: sets kept (default 3)", int),
    option("--stopwords FILE", "stopwords: your own list (default: English)"),
    VOCABULARY,
]

COMMANDS = [
    Command(
        "demo",
        "Shrink a packaged sample of ColBERTv2 vectors.",
        [option("--page FILE", "the report (default: a temporary file)"), OVERWRITE, THREADS],
    ),
    Command(
        "shrink",
        "Write a smaller copy of a collection.",
        [SOURCE, TARGET],
        epilog="With no budget, a shrunk SOURCE has only its added documents shrunk.",
        budget=[
            option("--keep SHARE", "share of vectors to keep: 0.25 or 25%", share),
            option("--max-error E", "keep as few as hold Mean Error within E", float),
            option("--size BYTES", "keep as many as fit into a TARGET of 2GB, 500MiB, ..."),
            option("--min-overlap SHARE", "keep this much of each top ten", share),
            option("--min-ndcg SHARE", "keep this share of nDCG@10", share),
            option("--profile TARGET|FILE", "shrink as an earlier run did"),
            PER_DOC,
            option("--min-per-doc N", "keep at least N in a document (default 1)", int),
            option("--max-per-doc N", "keep at most N in a document", int),
            option("--max-doc-error E", "hold each document's Mean Error within E", float),
        ],
        queries=[QUERIES, *LABELS, MODEL],
        method=[METHOD, *METHOD_OPTIONS, option("--ranking FILE", "voronoi: a saved ranking")],
        output=[
            option("--save-profile FILE", "save this run's profile"),
            option("--nbits", "for a PLAID target", Choice([1, 2, 4, 8])),
            DTYPE,
            OVERWRITE,
        ],
        running=[
            THREADS,
            DEVICE,
            option("--engine", "default: local", Choice(["local", "ray"])),
            option("--address ADDRESS", "a Ray cluster to join (default: start one here)"),
            option("--work-dir FOLDER", "for checkpoints (default: beside TARGET)"),
            option("--dry-run", "only estimate time, memory and size"),
        ],
    ),
    Command(
        "rank",
        "Save the Voronoi order, to cut at any budget later.",
        [SOURCE, Argument(["ranking"], help="the file to write"), OVERWRITE, DEVICE, THREADS],
        method=RANKING_OPTIONS,
    ),
    Command(
        "evaluate",
        "Compare search on a full and a shrunk collection.",
        [Argument(["full"], help=_STORES), Argument(["small"], help="the same documents, shrunk")],
        queries=[option("--queries Q", _QUERIES, required=True), *LABELS, MODEL],
        measures=[option("--min-grade G", "least grade for MRR and recall (default 1)", int)],
        running=[DEVICE, THREADS, option("--exhaustive", "", hidden=True)],
    ),
    Command(
        "curve",
        "Show what each of many budgets would cost.",
        [SOURCE, THREADS, CSV],
        budget=[option("--keep SHARE...", "default: 75% to 6%", share, multiple=True), PER_DOC],
        queries=[QUERIES, *LABELS, MODEL],
        method=[option("--method M...", _METHODS, multiple=True), *METHOD_OPTIONS],
    ),
    Command(
        "report",
        "Write a page that shows what shrinking would cost.",
        [SOURCE, Argument(["page"], help="the HTML file to write"), GRID, OVERWRITE, THREADS],
        queries=[QUERIES, *LABELS, MODEL],
        method=[option("--method M...", "more methods to compare", multiple=True), VOCABULARY],
    ),
    Command(
        "explain",
        "Show what becomes of each token of one document.",
        [SOURCE, Argument(["id"], help="the document's id"), VOCABULARY, GRID, THREADS, CSV],
        budget=[option("--keep SHARE", "of the whole collection (default 0.25)", share)],
        queries=[option("--query TEXT|ID", "a text, or an id in --queries"), QUERIES, MODEL],
        method=[METHOD, NORM, PROTECT],
    ),
    Command(
        "analyse",
        "Show which tokens survive, and how heuristics agree.",
        [SOURCE, option("--keep SHARE", "default: 0.5", share), VOCABULARY, THREADS],
        method=RANKING_OPTIONS,
    ),
    Command("info", "Check and describe a collection, a ranking or a profile.", [SOURCE]),
    Command("convert", "Copy a collection to another format.", [SOURCE, TARGET, DTYPE, OVERWRITE]),
    Command(
        "encode",
        "Turn texts into vectors (needs the extra 'encode').",
        [
            Argument(["texts"], help="a JSONL or TSV file, gzipped or not, or a BEIR folder"),
            TARGET,
            option("--as-queries", "encode queries, not documents"),
            option("--model NAME", "a model name or folder (default: colbert-ir/colbertv2.0)"),
            option("--length N", "cut documents at N tokens (default: the model's)", int),
            option("--attention", "also store weights for --method attention"),
            option("--batch-size N", "texts in one forward pass (default 16)", int),
            OVERWRITE,
        ],
    ),
]

PROGRAM = click.Group(
    commands=COMMANDS,
    help="Shrink late-interaction (ColBERT, ColPali) indexes, and see what it costs.",
    no_args_is_help=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
click.version_option(package_name="voroprune", message="%(prog)s %(version)s")(PROGRAM)
