"""actinn-jax with its bundled distillation of Pan-human Azimuth, in its own environment.

QUERY.h5ad ...    # from counts on Ensembl ids to QUERY.json, with each cell's term, or null where it abstains
"""

import json
import sys
from pathlib import Path

import actinn_jax
import anndata

LOWEST_PROBABILITY = 0.5


def main(*queries):
    model = actinn_jax.bundled_reference("panhuman_distill_v1")
    for query in map(Path, queries):
        labelled = actinn_jax.annotate(anndata.read_h5ad(query), model, min_prob=LOWEST_PROBABILITY)
        terms = [model.class_to_cl.get(name) for name in labelled.obs["celltype"]]
        query.with_suffix(".json").write_text(json.dumps(terms))


if __name__ == "__main__":
    main(*sys.argv[1:])
