# The ready-made model human-blood-fine. docs/no-reference.md says what raw/ must hold.
kind: train
model: human-blood-fine
preset: atlas
settings: {genes: 3072, panel_share: 0.3, ambient: 0.1, subtype_above: 0.5}
terms: blood-fine
test_fraction: 0
validation_fraction: 0
references:
  - {name: monaco, sources: raw/profiles/monaco_immune.h5ad, profiles: true, values: linear, tissue: blood}
  - name: immune-census
    sources: raw/profiles/nanostring_blood.h5ad
    profiles: true
    values: linear
    where: "dataset=ImmuneCensus_HCA"
    tissue: bone marrow
  - name: covid-immunodeficiency
    sources: raw/profiles/nanostring_blood.h5ad
    profiles: true
    values: linear
    where: "dataset=Immunodeficiency_PBMCs_COVID19_cellAtlas"
    tissue: blood
  - name: covid-mgh
    sources: raw/profiles/nanostring_blood.h5ad
    profiles: true
    values: linear
    where: "dataset=MGH_Broad_COVID19_cellAtlas"
    tissue: blood
  - name: covid-pbmc
    sources: raw/profiles/nanostring_blood.h5ad
    profiles: true
    values: linear
    where: "dataset=PBMCs_COVID19_cellAtlas"
    tissue: blood
  - name: madissoon-spleen
    sources: raw/profiles/nanostring_blood.h5ad
    profiles: true
    values: linear
    where: "dataset=Spleen_HCA"
    tissue: spleen
    study: madissoon
  - {name: pbmc-3k-cells, sources: raw/cells/pbmc_10x_3k.h5ad, label_column: cell_type_original, tissue: blood}
  - {name: zheng-cells, sources: raw/cells/pbmc_zheng_sorted.h5ad, label_column: cell_type_original, tissue: blood}
  - name: ding-cells
    sources: [raw/cells/pbmc_ding_dropseq_2000genes.h5ad, raw/cells/pbmc_ding_indrops_2000genes.h5ad]
    label_column: cell_type_original
    tissue: blood
  - {name: kang-cells, sources: raw/cells/pbmc_10x_3chemistries_1767genes.h5ad, tissue: blood}
  - {name: triana-cells, sources: raw/cells/blood_marrow_triana_462genes.h5ad, tissue: bone marrow}
  - name: villani
    sources: raw/cells/hcl_cluster_profiles.h5ad
    profiles: true
    values: linear
    where: "cell_type=Dendritic cell1,Dendritic cell2,Dendritic cell3,Dendritic cell6,Monocyte1,Monocyte2"
about:
  summary: Human blood, down to naive, memory, regulatory and MAIT T cells, and the kinds of B and dendritic cell
  sources:
    - The sorted blood cells of Monaco et al. 2019, through the Human Protein Atlas (CC BY-SA).
    - >-
      The CellProfileLibrary of Danaher et al. 2022 (CC BY 4.0), with profiles of the Census of Immune Cells, three
      studies of the COVID-19 Cell Atlas, and Madissoon et al. 2019.
    - Profiles of Villani et al. 2017, Science, through scHCL (GPL-3).
    - >-
      The cells of 10x Genomics' 3k PBMCs, Zheng et al. 2017, Ding et al. 2020, Kang et al. 2021 and Triana et al. 2021,
      which the card of human-blood credits.
    - The labels are each study's own. Their mapping to the Cell Ontology (CC BY 4.0) is model-labelled.
  not_for:
    - Solid tissues, bone marrow or leukaemia. A malignant cell that is not marked gets the name of its nearest normal type.
    - >-
      Counting the finest types exactly. A cell whose few transcripts do not tell its kind gets a broader name, such as
      T cell.
    - Diagnosis, or any other clinical use.
