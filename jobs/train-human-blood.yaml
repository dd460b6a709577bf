# The ready-made model human-blood. docs/no-reference.md says what raw/ must hold.
kind: train
model: human-blood
terms: blood
test_fraction: 0
references:
  - {name: pbmc-3k, sources: [raw/cells/pbmc_10x_3k.h5ad], label_column: cell_type_original}
  - {name: zheng, sources: [raw/cells/pbmc_zheng_sorted.h5ad], label_column: cell_type_original}
  - {name: ding, sources: [raw/cells/pbmc_ding_dropseq_2000genes.h5ad, raw/cells/pbmc_ding_indrops_2000genes.h5ad], label_column: cell_type_original}
  - {name: kang, sources: [raw/cells/pbmc_10x_3chemistries_1767genes.h5ad]}
  - {name: triana, sources: [raw/cells/blood_marrow_triana_462genes.h5ad]}
  - {name: zilionis, sources: [raw/cells/lung_zilionis_human.h5ad]}
about:
  summary: Immune cells of human blood, from six studies
  sources:
    - 10x Genomics' 3k PBMCs, with the labels of the Seurat tutorial. Licence not stated.
    - >-
      Zheng et al. 2017, Nature Communications: sorted populations. Licence not stated.
    - >-
      Ding et al. 2020, Nature Biotechnology: Drop-seq and inDrops. Licence not stated.
    - 10x Genomics' PBMCs in three chemistries, labelled by Kang et al. 2021, through symphony (GPL-3).
    - Triana et al. 2021, Nature Immunology, through SCUBA (MIT).
    - >-
      Zilionis et al. 2019, Immunity: blood and lung tumours, through scGate (GPL-3).
    - The labels are each study's own. Their mapping to the Cell Ontology (CC BY 4.0) is model-labelled.
  not_for:
    - States of a type, such as naive, memory or regulatory T cells.
    - Solid tissues, bone marrow or leukaemia. A malignant cell that is not marked gets the name of its nearest normal type.
    - >-
      Counting plasma cells, neutrophils or erythroid cells exactly. Each was learned from a few dozen cells at most.
    - Diagnosis, or any other clinical use.
