"""Derives lakeloc/cells/taxonomy/ontology.tsv.gz from the Cell Ontology as cellxgene-ontology-guide ships it.

python scripts/make_ontology_table.py CL-ontology-v2026-03-26.json.gz
"""

import gzip
import json
import sys
from pathlib import Path

if __name__ == "__main__":
    terms, lines = json.loads(gzip.decompress(Path(sys.argv[1]).read_bytes())), []
    for id_, term in sorted(terms.items()):
        if id_.startswith("CL:") and not term["deprecated"]:
            parents = [parent for parent, distance in term["ancestors"].items() if distance == 1 and parent in terms]
            lines.append("\t".join([id_, term["label"], "|".join(sorted(parents)), "|".join(term.get("synonyms", []))]))
    target = Path(__file__).parents[1] / "lakeloc/cells/taxonomy/ontology.tsv.gz"
    target.write_bytes(gzip.compress("\n".join(lines).encode(), mtime=0))
