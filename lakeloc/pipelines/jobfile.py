"""Job files: YAML, by path or by the name of one that ships with lakeloc."""

import re
from pathlib import Path
from typing import Any

import yaml

from lakeloc import storage
from lakeloc.errors import InputError, short_list
from lakeloc.tabular.errors import errors_naming
from lakeloc.tabular.sheets import strip_code_fence

MOST_BYTES = 8 << 20
MOST_VALUES = 100_000
DEEPEST = 30
_PACKAGE = Path(__file__).parents[1]
SHIPPED = next(folder for folder in (_PACKAGE / "jobs", _PACKAGE.parent / "jobs") if folder.is_dir())  # wheel, checkout


class _TextLoader(yaml.BaseLoader):
    """A loader that leaves types to the spec: YAML would make the donor `007` 7, and the tissue `NO` false."""

    def construct_scalar(self, node: Any) -> Any:
        return None if node.style is None and node.value in ("", "~", "null", "Null", "NULL") else node.value

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.YAMLError(f"line {key.start_mark.line + 1} repeats the key {key.value}")
            seen.add(str(key.value))
        mapping = super().construct_mapping(node, deep=True)
        merged_in = mapping.pop("<<", {})
        return merged_in | mapping


def _check_size(text: str, origin: str) -> None:
    """Refuses YAML that is too deep or too large. Aliases multiply, so values are counted without being built."""
    sizes: dict[str, int] = {}
    unclosed: list[tuple[str | None, int]] = []
    total = 0
    for event in yaml.parse(text, _TextLoader):
        if isinstance(event, yaml.AliasEvent):
            total += sizes.get(event.anchor or "", MOST_VALUES if event.anchor in dict(unclosed) else 0)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = unclosed.pop()
            sizes[anchor or ""] = total - before
        elif isinstance(event, yaml.NodeEvent):
            if isinstance(event, yaml.CollectionStartEvent):
                unclosed.append((event.anchor, total))
            else:
                sizes[event.anchor or ""] = 1
            total += 1
        if len(unclosed) > DEEPEST:
            raise InputError(f"{origin} is over the limit of {DEEPEST} levels of nesting. Check its brackets.")
        if total > MOST_VALUES:
            remedy = "List many files in a sample sheet, or name their folder."
            raise InputError(f"{origin} is over the limit of {MOST_VALUES:,} values, with its aliases. {remedy}")


def parse_yaml(text: str, origin: str) -> Any:
    """Parses YAML, with every scalar as text. `origin` names it in messages."""
    try:
        _check_size(text, origin)
        return yaml.load(text, _TextLoader)
    except yaml.YAMLError as error:
        problem = " ".join(str(error).replace('in "<unicode string>",', "at").split())
        raise InputError(f"{origin} is not valid YAML: {problem}. Correct it.") from None


def _with_plain_spaces(text: str) -> str:
    """Replaces the tabs that editors indent with, and the no-break spaces of web pages, where YAML wants spaces."""
    blanks = re.compile(r"^[ \t\u00a0]+|(?<=[:-])\u00a0", re.MULTILINE)
    return blanks.sub(lambda found: found[0].replace("\u00a0", " ").expandtabs(2), strip_code_fence(text))


def shipped_names() -> list[str]:
    """Lists the names of the jobs that ship with lakeloc."""
    return sorted(path.stem for path in SHIPPED.glob("*.yaml"))


def read_job(job: str) -> dict[str, Any]:
    """Returns a job file's content, over that of the shipped job that it, or a sweep's training, extends."""
    content = _read_job_file(job)
    if isinstance(content.get("train"), dict):
        content["train"] = _extended(content["train"], job)
    return _extended(content, job)


def _extended(content: dict[str, Any], job: str) -> dict[str, Any]:
    """Returns some keys over those of the shipped job that their `extends` names."""
    base = content.pop("extends", None)
    if base is None:
        return content
    if base not in shipped_names():
        raise InputError(f"{job}: extends is {base!r}. Give one of: {short_list(shipped_names(), 30)}.")
    return _merged(read_job(base), content)


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Returns the base with the changes. Where both hold keys of their own, as `settings` does, those are merged."""
    merged = dict(base)
    for key, value in changes.items():
        both_hold_keys = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merged(base[key], value) if both_hold_keys else value
    return merged


def _read_job_file(job: str) -> dict[str, Any]:
    url = str(SHIPPED / f"{job}.yaml") if job in shipped_names() else storage.resolve(job, str(Path.cwd()))
    storage.check_reachable(url)
    if not storage.exists(url):
        shipped = short_list(shipped_names(), 30)
        raise InputError(f"{job} is neither a file nor a job's name. Give a YAML file, or one of: {shipped}.")
    with errors_naming(url):
        text = storage.read(url, 0, MOST_BYTES + 1)
        if len(text) > MOST_BYTES:
            raise InputError(f"it is over the limit of {MOST_BYTES >> 20} MiB for a job file. Is it the right file?")
        content = parse_yaml(_with_plain_spaces(text.decode("utf-8-sig")), job)
    if not isinstance(content, dict):
        raise InputError(f"{job} holds no keys. Start it with a line such as `kind: train`.")
    return content
