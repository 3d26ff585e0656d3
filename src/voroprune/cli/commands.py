"""One function for each command. It returns the result as JSON data and as text."""

from typing import Any, TypeAlias

import voroprune
from voroprune.core.display import printable

Output: TypeAlias = tuple[dict[str, Any], str]


def demo(**options: Any) -> Output:
    from voroprune.demo import run_demo

    return run_demo(**options)


def shrink(source: str, **options: Any) -> Output:
    result = voroprune.shrink(source, **options)
    if options.get("dry_run"):
        return _output(result)
    try:
        return _output(result.report)
    except KeyboardInterrupt:
        raise KeyboardInterrupt("the report was interrupted, but the target is complete") from None


def rank(source: str, target: str, overwrite: bool = False, **options: Any) -> Output:
    from voroprune.io.atomic import check_target
    from voroprune.stores.address import local_path

    check_target(target, overwrite, [local_path(source), options.get("probes")])
    voroprune.rank(source, **options).save(target, overwrite=overwrite)
    return info(target)


def evaluate(**options: Any) -> Output:
    return _output(voroprune.evaluate(**options))


def curve(source: str, csv: bool = False, **options: Any) -> Output:
    return _output(voroprune.curve(source, **options), csv)


def report(source: str, **options: Any) -> Output:
    return _output(voroprune.report(source, **options))


def explain(source: str, csv: bool = False, **options: Any) -> Output:
    return _output(voroprune.explain(source, **options), csv)


def analyse(source: str, **options: Any) -> Output:
    return _output(voroprune.analyse(source, **options))


def convert(source: str, **options: Any) -> Output:
    from voroprune.documents import files

    target = files.convert(source, **options)
    if target.path is None:  # reading it back would take as long again
        return {"target": target.name}, "\n".join([f"Wrote {target.name}.", *target.remarks])
    return _summary(target.opened())


def encode(**options: Any) -> Output:
    voroprune.encode(**options)
    return info(options["target"])


def info(source: str) -> Output:
    from voroprune.stores import open_store

    return _summary(open_store(source))


def _output(result: Any, csv: bool = False) -> Output:
    return result.to_dict(), result.to_csv().removesuffix("\n") if csv else str(result)


def _summary(store: Any) -> Output:
    from voroprune.studies.summary import summarise

    facts = summarise(store)
    lines = [
        f"{name.replace('_', ' ').capitalize():<20}{printable(_shown(name, value))}"
        for name, value in facts.items()
        if value is not None and value != []
    ]
    return facts, "\n".join(lines)


def _shown(name: str, value: Any) -> str:
    from voroprune.core.sizes import readable_size

    if name.endswith("_bytes"):
        return readable_size(value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return ", ".join(value)
    return format(value, {int: ",", float: ",.4g"}.get(type(value), ""))
