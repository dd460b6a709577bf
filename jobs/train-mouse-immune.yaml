# The ready-made model mouse-immune. docs/no-reference.md says what raw/ must hold.
kind: train
model: mouse-immune
terms: blood
test_fraction: 0
references:
  - {name: tabula-muris, sources: [raw/cells/immune_tabula_muris_10x.h5ad]}
  - {name: zilionis-mouse, sources: [raw/cells/immune_zilionis_mouse_lung.h5ad]}
about:
  summary: Five broad types of mouse immune cells, from two studies
  sources:
    - The Tabula Muris Consortium 2018, Nature, through ACTINN. Licence not stated.
    - >-
      Zilionis et al. 2019, Immunity: mouse lung. Licence not stated.
    - The labels are each study's own. Their mapping to the Cell Ontology (CC BY 4.0) is model-labelled.
  not_for:
    - Dendritic cells, macrophages or kinds of T cell, which it does not tell apart.
    - Cells that are not immune cells, or leukaemia. A malignant cell that is not marked gets the name of its nearest normal type.
    - Diagnosis, or any other clinical use.
