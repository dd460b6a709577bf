# The ready-made model human-atlas. docs/no-reference.md says what raw/ must hold.
kind: train
model: human-atlas
terms: human-atlas
test_fraction: 0
settings: {genes: 3072}
dataset: hcl-profiles
ingest:
  sources: [raw/cells/hcl_cluster_profiles.h5ad]
  profiles: true
  values: linear
  where:  # the model is tested on these two studies
    - cell_type_original!=Beta cell_AdultPancreas_Baron
    - cell_type_original!=Macrophage_AdultPancreas_Baron
    - cell_type_original!=Mast cell_AdultPancreas_Baron
    - cell_type_original!=Epsilon cell_AdultPancreas_Baron
    - cell_type_original!=Schwann cell_AdultPancreas_Baron
    - cell_type_original!=T cell_AdultPancreas_Baron
    - cell_type_original!=Alpha cell_AdultPancreas_Baron
    - cell_type_original!=Ductal cell_AdultPancreas_Baron
    - cell_type_original!=Acinar cell_AdultPancreas_Baron
    - cell_type_original!=Delta cell_AdultPancreas_Baron
    - cell_type_original!=Activated_stellate cell_AdultPancreas_Baron
    - cell_type_original!=Gamma cell_AdultPancreas_Baron
    - cell_type_original!=Endothelial cell_AdultPancreas_Baron
    - cell_type_original!=Quiescent stellate cell_AdultPancreas_Baron
    - cell_type_original!=Alpha cell_AdultPancreas_Segerstolpe
    - cell_type_original!=Endothelial cell_AdultPancreas_Segerstolpe
    - cell_type_original!=Epsilon cell_AdultPancreas_Segerstolpe
    - cell_type_original!=Mast cell_AdultPancreas_Segerstolpe
    - cell_type_original!=Antigen presenting cell(MHC class II)_AdultPancreas_Segerstolpe
    - cell_type_original!=Ductal cell_AdultPancreas_Segerstolpe
    - cell_type_original!=Beta cell_AdultPancreas_Segerstolpe
    - cell_type_original!=Gamma cell_AdultPancreas_Segerstolpe
    - cell_type_original!=Acinar cell_AdultPancreas_Segerstolpe
    - cell_type_original!=Delta cell_AdultPancreas_Segerstolpe
    - cell_type_original!=Pancreatic stellate cell_AdultPancreas_Segerstolpe
    - cell_type_original!=Unclassified endocrine cell_AdultPancreas_Segerstolpe
    - cell_type_original!=Co-expression cell_AdultPancreas_Segerstolpe
about:
  summary: The main types of the whole human body, from the Human Cell Landscape's mean profiles
  sources:
    - >-
      Han et al. 2020, Nature: the Human Cell Landscape's cluster profiles, with those that it took from other
      studies, apart from Baron's and Segerstolpe's. Licence not stated.
    - The labels are each study's own. Their mapping to the Cell Ontology (CC BY 4.0) is model-labelled.
  not_for:
    - >-
      Fine types. It has never seen a single cell, so trust the lineage, and prefer a tissue's own model where there
      is one.
    - Tissues other than blood and pancreas without checking the markers. It is tested on those two only.
    - Diagnosis, or any other clinical use.
