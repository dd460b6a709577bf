"""Options that several commands share."""

from enum import StrEnum
from typing import Annotated

from typer import Argument, Option


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


LakeUri = Annotated[
    str | None, Option("--lake", metavar="URI", help="A folder or an s3:// prefix. [default: LAKELOC_LAKE, or ./lake]")
]
Address = Annotated[
    str | None, Option(metavar="URL", help="A Ray cluster's dashboard. [default: RAY_API_SERVER_ADDRESS, or run here]")
]
Sets = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any key of the job, such as settings.steps=2000.")
]
Force = Annotated[bool, Option("--force", help="Do it again, even if the result is there.")]
NoWait = Annotated[bool, Option("--no-wait", help="With --address: print the job's id, and return.")]
DryRun = Annotated[bool, Option("--dry-run", help="Print what would be done, and write nothing.")]
Where = Annotated[
    list[str] | None, Option(metavar="COND", help="Keep the rows with COL=A,B or COL!=A,B. May be repeated.")
]
Workers = Annotated[int | None, Option(metavar="N", help="How many workers.")]
Device = Annotated[str | None, Option(metavar="auto|cpu|gpu", help="auto takes GPUs if the cluster can have any.")]
NewName = Annotated[str, Option("--name", metavar="NAME", help="The dataset's name.")]
DatasetName = Annotated[str, Argument(metavar="DATASET", help="NAME or NAME@vN.")]
ModelName = Annotated[
    str, Option("--model", metavar="MODEL", help="NAME, NAME@vN, or an exported model's path or URL.")
]
OutputFormat = Annotated[Format, Option("--format", help="How to print the rows.")]
