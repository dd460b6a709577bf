# The ready-made model human-pancreas. docs/no-reference.md says what raw/ must hold.
kind: train
model: human-pancreas
terms: pancreas
test_fraction: 0
references:
  - {name: baron, sources: [raw/cells/pancreas_baron_human.h5ad]}
  - {name: segerstolpe, sources: [raw/cells/pancreas_segerstolpe_2000genes.h5ad]}
  - {name: enge, sources: [raw/cells/pancreas_enge.h5ad]}
  - {name: xin, sources: [raw/cells/pancreas_xin_980genes.h5ad]}
about:
  summary: The adult human pancreas, from four studies
  sources:
    - Baron et al. 2016, Cell Systems (GSE84133). Licence not stated.
    - Segerstolpe et al. 2016, Cell Metabolism (E-MTAB-5061). Licence not stated.
    - Enge et al. 2017, Cell. Licence not stated.
    - Xin et al. 2016, Cell Metabolism. Licence not stated.
    - The labels are each study's own. Their mapping to the Cell Ontology (CC BY 4.0) is model-labelled.
  not_for:
    - Tumours, fetal tissue or islets grown from stem cells. A malignant cell that is not marked gets the name of its nearest normal type.
    - Counting epsilon, mast or T cells exactly. Each was learned from fewer than ten cells.
    - Diagnosis, or any other clinical use.
