"""Derives lakeloc/cells/taxonomy/uberon.tsv.gz from UBERON as cellxgene-ontology-guide ships it.

python scripts/make_uberon_table.py UBERON-ontology-v2026-04-01.json.zst

It lists each term that lies in just one of the tissues of tissues.csv. Of nested ones, the innermost counts.
"""

import csv
import gzip
import json
import sys
from pathlib import Path

from numcodecs import Zstd

FOLDER = Path(__file__).parents[1] / "lakeloc/cells/taxonomy"

if __name__ == "__main__":
    terms = json.loads(Zstd().decode(Path(sys.argv[1]).read_bytes()))
    rows = csv.DictReader((FOLDER / "tissues.csv").read_text().splitlines())
    tissue_of_root = {root: row["tissue"] for row in rows for root in row["uberon_ids"].split("; ")}

    lines = []
    for term_id, term in sorted(terms.items()):
        roots = tissue_of_root.keys() & {term_id, *term["ancestors"]}
        outer = {ancestor for root in roots for ancestor in terms[root]["ancestors"]}
        tissues = {tissue_of_root[root] for root in roots - outer}
        if term_id.startswith("UBERON:") and not term["deprecated"] and len(tissues) == 1:
            lines.append("\t".join([term_id, term["label"], tissues.pop()]))
    (FOLDER / "uberon.tsv.gz").write_bytes(gzip.compress("\n".join(lines).encode(), mtime=0))
