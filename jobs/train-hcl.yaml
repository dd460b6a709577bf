# scTransSort on the Human Cell Landscape (Han et al. 2020). `--set per=tissue` trains one model a tissue.
kind: train
dataset: hcl
model: hcl
preset: transformer
terms: hcl  # derived from the terms that sfaira's authors gave the atlas's labels (BSD-3)
test_fraction: 0.2
# A hundred types need more genes than the default's, and cells this shallow bear less augmentation.
settings: {genes: 6144, balance: 0.25, thinning: 0.7, panel_share: 0.15, gene_drop: 0.15}
ingest:
  sources: [raw/hcl]
  downloads:
    raw/hcl:
      - figshare://7235471/17727365  # HCL_Fig1_adata.h5ad
      - figshare://7235471/21758835  # HCL_Fig1_cell_Info.xlsx
      - figshare://7235471/22447898  # annotation_rmbatch_data_revised417.zip
  if_missing: >-
    Download HCL_Fig1_adata.h5ad, HCL_Fig1_cell_Info.xlsx and annotation_rmbatch_data_revised417.zip from
    https://figshare.com/articles/dataset/HCL_DGE_Data/7235471; or scDeepSort's human_*_data and human_*_celltype.csv
    files from https://github.com/ZJUFanLab/scDeepSort/releases.
