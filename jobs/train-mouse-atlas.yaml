# The ready-made model mouse-atlas. docs/no-reference.md says what raw/ must hold.
kind: train
model: mouse-atlas
terms: mouse-atlas
test_fraction: 0
settings: {genes: 3072}
dataset: mca-profiles
ingest:
  sources: [raw/profiles/mca_cluster_profiles.h5ad]
  profiles: true
  values: linear
about:
  summary: The main types of the whole mouse body, from the Mouse Cell Atlas's mean profiles
  sources:
    - >-
      Han et al. 2018, Cell: the Mouse Cell Atlas's cluster profiles, with those that it took from other studies,
      through scMCA (GPL-3).
    - The labels are each study's own. Their mapping to the Cell Ontology (CC BY 4.0) is model-labelled.
  not_for:
    - >-
      Fine types. It has never seen a single cell, so trust the lineage, and prefer a tissue's own model where there
      is one.
    - Tissues other than pancreas and immune cells without checking the markers. It is tested on those only.
    - Diagnosis, or any other clinical use.
