"""One function for each command. It returns the result as JSON data and as text."""

from typing import Any, TypeAlias

import voroprune
from voroprune.paths import as_path

Output: TypeAlias = tuple[dict[str, Any], str]


def demo(threads: int | None = None) -> Output:
    from voroprune.demo import run_demo

    return run_demo(threads)


def shrink(source: str, **options: Any) -> Output:
    report = voroprune.shrink(source, **options).report
    return report.to_dict(), str(report)


def rank(source: str, target: str, overwrite: bool = False, **options: Any) -> Output:
    from voroprune.stores.atomic import check_target

    check_target(target, overwrite, [source, options.get("probes")])
    voroprune.rank(source, **options).save(target, overwrite=overwrite)
    return info(target)


def evaluate(**options: Any) -> Output:
    evaluation = voroprune.evaluate(**options)
    return evaluation.to_dict(), str(evaluation)


def convert(source: str, target: str, overwrite: bool = False) -> Output:
    voroprune.write(source, target, overwrite=overwrite)
    return info(target)


def encode(**options: Any) -> Output:
    voroprune.encode(**options)
    return info(options["target"])


def info(source: str) -> Output:
    from voroprune.summary import summarise

    facts = summarise(as_path(source))
    lines = [
        f"{name.replace('_', ' ').capitalize():<20}{printable(_shown(name, value))}"
        for name, value in facts.items()
        if value is not None and value != []
    ]
    return facts, "\n".join(lines)


def printable(text: str) -> str:
    """One line that cannot steer a terminal, whatever a file's names hold."""
    return "".join(mark if mark.isprintable() else ascii(mark)[1:-1] for mark in text)


def _shown(name: str, value: Any) -> str:
    from voroprune.sizes import readable_size

    if name.endswith("_bytes"):
        return readable_size(value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return ", ".join(value)
    return format(value, {int: ",", float: ",.4g"}.get(type(value), ""))
