"""Job specs. Every command that does work builds one, and a job file holds one; their keys are the flags' names."""

from lakeloc.spec.keys import Commas, Counted, Ingest, Job, Positive, Texts, check_keys, ingest_kinds
from lakeloc.spec.kinds import (
    AUTO,
    INBOX,
    KINDS,
    Annotate,
    AnnotateNew,
    Compare,
    OnDataset,
    Relabel,
    Route,
    Sweep,
    Train,
)
from lakeloc.spec.parsing import parse_settings, parse_spec, with_value

__all__ = [
    "AUTO",
    "INBOX",
    "KINDS",
    "Annotate",
    "AnnotateNew",
    "Commas",
    "Compare",
    "Counted",
    "Ingest",
    "Job",
    "OnDataset",
    "Positive",
    "Relabel",
    "Route",
    "Sweep",
    "Texts",
    "Train",
    "check_keys",
    "ingest_kinds",
    "parse_settings",
    "parse_spec",
    "with_value",
]
