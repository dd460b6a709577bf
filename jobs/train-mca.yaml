# scTransSort on the Mouse Cell Atlas (Han et al. 2018). `--set per=tissue` trains one model a tissue.
kind: train
dataset: mca
model: mca
preset: transformer
terms: mca  # derived from the terms that sfaira's authors gave the atlas's labels (BSD-3)
test_fraction: 0.2
ingest:
  sources: [raw/mca]
  downloads:
    raw/mca:
      - figshare://5435866/10756798  # MCA_500more_dge.tar.gz
      - figshare://5435866/11083451  # MCA_CellAssignments.csv
  if_missing: >-
    Download MCA_500more_dge.tar.gz and MCA_CellAssignments.csv from
    https://figshare.com/articles/dataset/MCA_DGE_Data/5435866; or scDeepSort's mouse_*_data and
    mouse_*_celltype.csv files from https://github.com/ZJUFanLab/scDeepSort/releases.
