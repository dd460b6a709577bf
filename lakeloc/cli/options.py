"""Options that several commands share."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from functools import wraps
from typing import Annotated, Any, Literal

from typer import Argument, Option


def option(metavar: str, help_text: str, *names: str) -> Any:
    """Declares an option that takes a value."""
    return Option(*names, metavar=metavar, help=help_text)


LakeUri = Annotated[str | None, option("URI", "A folder or an s3:// prefix. [default: LAKELOC_LAKE, or ./lake]")]
Address = Annotated[str | None, option("URL", "A Ray cluster's dashboard. [default: RAY_API_SERVER_ADDRESS, or here]")]
DryRun = Annotated[bool, Option("--dry-run", help="Print what would be done, and write nothing.")]
Where = Annotated[list[str] | None, option("COND", "Keep the rows with COL=A,B, COL!=A,B or COL<5. May be repeated.")]
NewName = Annotated[str, Option("--name", metavar="NAME", help="The dataset's name.")]
DatasetName = Annotated[str, Argument(metavar="DATASET", help="NAME, NAME@vN, or the path that it was read from.")]
DatasetOrPaths = Annotated[
    list[str] | None, Argument(metavar="DATASET|PATH", help="NAME or NAME@vN, or files to ingest first.")
]
To = Annotated[
    str | None, option("FILE", "Write the result: .h5ad, .csv, .parquet, .delta, or .html for the report.", "--to")
]
SkipBad = Annotated[bool, Option("--skip-bad", help="Record unreadable images, and go on.")]
Regions = Annotated[str | None, option("GEOJSON", "Score only QuPath's annotations: a file, or a folder of them.")]
Cores = Annotated[str | None, option("SHEET", "A table with core (A1, B2) and any other columns, for an array.")]
ModelName = Annotated[
    str, option("MODEL", "NAME, NAME@vN, or an exported model's path, URL or hf:// address.", "--model")
]
Level = Annotated[list[str] | None, option("TERMS", "Count under these terms, such as 'T cell,monocyte'.")]
Count = Annotated[
    Literal["final_type", "broad_type", "cell_type", "voted_type", "resolved_type"],
    option("COL", "The labels to count: final_type, broad_type, cell_type, voted_type or resolved_type."),
]
NoQuality = Annotated[bool, Option("--no-quality", help="Count empty droplets, doublets and the like too.")]
Verbatim = Annotated[bool, Option("--verbatim", help="In CSV, put no ' before text that looks like a formula.")]
Format = Literal["table", "csv", "json"]
OutputFormat = Annotated[Format, option("table|csv|json", "How to print the rows.", "--format")]


@dataclass(frozen=True)
class HowToRun:
    """The options of every command that runs a job."""

    engine: Annotated[str | None, option("auto|local|ray", "local is this process; auto takes Ray if it helps.")] = None
    dry_run: DryRun = False
    force: Annotated[bool, Option("--force", help="Do it again, even if the result is there.")] = False
    sets: Annotated[list[str] | None, option("KEY=VALUE", "Any key of the job, such as seed=1.", "--set")] = None
    lake: LakeUri = None
    address: Address = None
    no_wait: Annotated[bool, Option("--no-wait", help="With --address: print the job's id, and return.")] = False


@dataclass(frozen=True)
class Hardware:
    """The options that say what a job runs on."""

    workers: Annotated[int | None, option("N", "How many workers.")] = None
    device: Annotated[str | None, option("auto|cpu|gpu", "auto takes GPUs for work that gains from them.")] = None


@dataclass(frozen=True)
class HowToReadCells:
    """The options that say how files of cells are read."""

    samples: Annotated[str | None, option("SHEET", "A table with path, sample and any other columns.")] = None
    labels: Annotated[str | None, option("TABLE", "A table of labels, joined by cell id or by gene.")] = None
    label_column: Annotated[str | None, option("COL", "The column with the cell types.")] = None
    layer: Annotated[str | None, option("L", "X, raw or a layer's name. [default: the best one]")] = None
    values: Annotated[str | None, option("KIND", "counts, cpm, tpm, linear, log, log1p, log2 or log10.")] = None
    profiles: Annotated[bool, Option("--profiles", help="Each row is the mean of a cluster, not a cell.")] = False
    link: Annotated[bool, Option("--link", help="Leave the matrices in their files, and copy none.")] = False


@dataclass(frozen=True)
class HowToReadFiles(HowToReadCells):
    """The options that say how files of cells or of images are read."""

    skip_bad: SkipBad = False
    regions: Regions = None
    cores: Cores = None


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Shows each parameter that is one of the dataclasses above as its fields, since Typer has no groups of options."""
    plain = []
    grouped: list[inspect.Parameter] = []
    groups: dict[str, Any] = {}
    for parameter in inspect.signature(command).parameters.values():
        if is_dataclass(parameter.annotation):
            groups[parameter.name] = parameter.annotation
            grouped += inspect.signature(groups[parameter.name]).parameters.values()
        else:
            plain.append(parameter)

    @wraps(command)
    def with_flat_options(**flags: Any) -> None:
        for name, group in groups.items():
            flags[name] = group(**{field.name: flags.pop(field.name) for field in fields(group)})
        command(**flags)

    parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in plain + grouped]
    with_flat_options.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    with_flat_options.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return with_flat_options


def quality_key(no_quality: bool) -> dict[str, Any]:
    """Returns the job's key for the flag --no-quality, if that was given."""
    return {"quality": False} if no_quality else {}
