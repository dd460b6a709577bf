"""actinn-jax with its bundled distillation of Pan-human Azimuth, in its own environment.

QUERY.h5ad TERMS.json    # from counts on Ensembl ids to each cell's term, or null where it abstains
"""

import json
import sys
from pathlib import Path

import actinn_jax
import anndata

LOWEST_PROBABILITY = 0.5


def main(query, terms):
    model = actinn_jax.bundled_reference("panhuman_distill_v1")
    labelled = actinn_jax.annotate(anndata.read_h5ad(query), model, min_prob=LOWEST_PROBABILITY)
    Path(terms).write_text(json.dumps([model.class_to_cl.get(name) for name in labelled.obs["celltype"]]))


if __name__ == "__main__":
    main(*sys.argv[1:])
