"""Job files: YAML, by path or by the name of one that ships with lakeloc."""

from pathlib import Path
from typing import Any

import yaml

from lakeloc.contracts import InputError, short_list
from lakeloc.lake import storage
from lakeloc.tabular.sheets import reading

_PACKAGE = Path(__file__).parents[1]
SHIPPED = next(folder for folder in (_PACKAGE / "jobs", _PACKAGE.parent / "jobs") if folder.is_dir())  # wheel, checkout


class _TextLoader(yaml.BaseLoader):
    """Leaves types to the spec: YAML's own guesses turn the donor `007` into 7 and the tissue `NO` into false."""

    def construct_scalar(self, node: Any) -> Any:
        return None if node.style is None and node.value in ("", "~", "null", "Null", "NULL") else node.value

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.YAMLError(f"line {key.start_mark.line + 1} repeats the key {key.value}")
            seen.add(str(key.value))
        own = super().construct_mapping(node, deep=True)
        return {**own.pop("<<", {}), **own}


def parse_yaml(text: str, origin: str) -> Any:
    try:
        return yaml.load(text, _TextLoader)
    except yaml.YAMLError as error:
        problem = " ".join(str(error).replace('in "<unicode string>",', "at").split())
        raise InputError(f"{origin} is not valid YAML: {problem}. Correct it; indent with spaces, not tabs.") from None


def shipped_names() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.yaml"))


def read_job(job: str) -> dict[str, Any]:
    url = str(SHIPPED / f"{job}.yaml") if job in shipped_names() else storage.resolve(job, str(Path.cwd()))
    storage.check_reachable(url)
    if not storage.exists(url):
        shipped = short_list(shipped_names(), 30)
        raise InputError(f"{job} is neither a file nor a job's name. Give a YAML file, or one of: {shipped}.")
    with reading(url):
        content = parse_yaml(storage.read(url).decode("utf-8-sig"), job)
    if not isinstance(content, dict):
        raise InputError(f"{job} holds no keys. Start it with a line such as `kind: train`.")
    return content
