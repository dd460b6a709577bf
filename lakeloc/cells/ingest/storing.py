"""The work of one task of an ingest: some spans of one file become parts, and a receipt says what they hold."""

from collections import Counter
from collections.abc import Sequence

import pandas as pd

from lakeloc.cells.ingest.one_file import Block, FileReader
from lakeloc.cells.ingest.tally import Tally, merge_values
from lakeloc.cells.store import parts as store
from lakeloc.cells.store.records import METRICS, CellPart, FileFacts
from lakeloc.lake.commits.drafts import Draft, Receipt
from lakeloc.storage.parquet import read_parquet

GeneFiles = dict[bytes, dict[str, int]]
"""For each set of measured genes, the path and the checksum of its list."""


class PartReceipt(Receipt):
    """The receipt of one span: the parts that it became."""

    parts: list[CellPart]


class FileReceipt(PartReceipt):
    """The receipt of a file, or of a chunk of its spans."""

    facts: FileFacts
    warnings: list[str]
    ontology_ids: dict[str, str]
    values: dict[str, set[str]]
    """The distinct values of each column, among the cells that were kept."""
    values_before_where: dict[str, set[str]]
    """For each `--where` condition, the distinct values of its column among all cells."""
    joined: bool
    """Whether any cell has a row in the table of labels."""
    table_columns: list[str] = []
    shared_ids: dict[int, str] = {}
    """The rows that its cells have in a table of labels that other files use too, with their ids."""


def merge_receipts(chunks: Sequence[FileReceipt]) -> FileReceipt:
    """Returns the receipt of a whole file, from those of its chunks."""
    label_counts = Counter[str]()
    for chunk in chunks:
        label_counts += Counter(chunk.facts.labels)
    totals = {
        "n_cells": sum(chunk.facts.n_cells for chunk in chunks),
        "n_empty": sum(chunk.facts.n_empty for chunk in chunks),
        "labels": dict(label_counts.most_common()),
    }

    ontology_ids: dict[str, str] = {}
    for chunk in reversed(chunks):  # a label keeps the first id that it has in the file
        ontology_ids |= chunk.ontology_ids

    first = chunks[0]
    changes = {
        "parts": [part for chunk in chunks for part in chunk.parts],
        "facts": first.facts.model_copy(update=totals),
        "ontology_ids": ontology_ids,
        "values": merge_values(chunk.values for chunk in chunks),
        "values_before_where": merge_values(chunk.values_before_where for chunk in chunks),
    }
    return first.model_copy(update=changes)


def store_spans(file: FileReader, file_key: str, draft: Draft | None, span_numbers: range | None = None) -> FileReceipt:
    """Stores these spans of a file, or all, and returns their receipt. Without a draft, the cells are only counted."""
    spans = file.spans
    if span_numbers is None:
        span_numbers = range(len(spans))
    where_columns = list({condition.column for condition in file.where})

    parts: list[CellPart] = []
    gene_files: GeneFiles = {}
    tally = Tally()
    unfiltered_tally = Tally()
    for number in span_numbers:
        step = f"{file_key}-{number:05}"
        finished = draft.finished(step, PartReceipt) if draft else None
        if draft and finished:
            parts += finished.parts
            for part in finished.parts:
                tally.add(read_parquet(draft.lake.url(part.index)))
            continue

        blocks, unfiltered_index = file.read(*spans[number])
        unfiltered_tally.add_values(unfiltered_index.select(where_columns))
        kept_indexes = [block.stored_index for block in blocks]
        computed = [name for name in METRICS if name in unfiltered_index.column_names and name not in file.columns]
        no_cells = unfiltered_index.drop_columns(computed)[:0]
        for index in kept_indexes or [no_cells]:  # without cells, the tally still learns the columns
            tally.add(index)
        if draft and blocks:
            parts += _store_span(draft, step, file, blocks, gene_files)
        del blocks  # before the next span is read

    all_values = merge_values([unfiltered_tally.values, tally.values])
    return FileReceipt(
        parts=parts,
        needs=[part.index for part in parts],
        facts=file.facts(tally),
        warnings=file.warnings,
        ontology_ids=tally.ontology_ids,
        values=tally.values,
        values_before_where={str(condition): all_values.get(condition.column, set()) for condition in file.where},
        table_columns=file.metadata.table_columns,
        joined=file.metadata.has_joined_labels,
        shared_ids=file.metadata.labels.shared_ids if file.metadata.labels else {},
    )


def _store_span(
    draft: Draft, step: str, file: FileReader, blocks: list[Block], gene_files: GeneFiles
) -> list[CellPart]:
    """Writes a part for each block of one span, records the span as finished, and returns the recorded parts."""
    parts = []
    for number, block in enumerate(blocks):
        suffix = f"-{number}" if number else ""
        parts.append(_store_block(draft, f"{draft.folder}/part-{step}{suffix}", file, block, gene_files))

    receipt = PartReceipt(parts=parts, needs=[part.index for part in parts])
    return draft.record(step, receipt).parts


def _store_block(draft: Draft, stem: str, file: FileReader, block: Block, gene_files: GeneFiles) -> CellPart:
    """Writes a block as a part with its index. The parts that have the same genes share one list of them."""
    genes = file.genes_of(block)
    names, ids = file.names_of(block)
    panel = b"" if block.measured is None else block.measured.tobytes()
    if panel not in gene_files:
        genes_stem = stem.replace("/part-", "/genes-")
        gene_files[panel] = store.write_genes(draft.lake, f"{genes_stem}.parquet", names, ids, genes)
    genes_path = next(iter(gene_files[panel]))

    path = f"{stem}.zarr"
    index_path = f"{stem}.parquet"
    var = pd.DataFrame({"symbol": genes.symbols}, names)
    cells = file.linked_cells(block, block.link) if block.link else block.cells
    checksums = store.write_part(draft.lake, path, cells, var, block.obs, block.obsm, file.chosen.values.kind)
    checksums |= store.write_table(draft.lake, index_path, block.stored_index)
    checksums |= gene_files[panel]

    return CellPart(
        n_rows=len(block.rows),
        path=path,
        index=index_path,
        genes=genes_path,
        n_genes=len(genes),
        log_base=block.cells.log_base,
        source=file.item.name,
        checksums=checksums,
        profiles=file.spec.profiles,
        has_metrics=True,
        link=block.link,
    )
