# The ready-made model mouse-pancreas. docs/no-reference.md says what raw/ must hold.
kind: train
model: mouse-pancreas
terms: pancreas
test_fraction: 0
references:
  - {name: baron-mouse, sources: [raw/cells/pancreas_baron_mouse.h5ad]}
about:
  summary: Islets and ducts of the adult mouse pancreas, from one study
  sources:
    - Baron et al. 2016, Cell Systems (GSE84133). Licence not stated.
    - The labels are each study's own. Their mapping to the Cell Ontology (CC BY 4.0) is model-labelled.
  not_for:
    - Acinar cells, which the study lacks.
    - Tumours or embryos. A malignant cell that is not marked gets the name of its nearest normal type.
    - Diagnosis, or any other clinical use.
