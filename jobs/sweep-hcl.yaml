# scTransSort's main experiment on the Human Cell Landscape: a model for each tissue, on five random 80:20 splits.
kind: sweep
name: sweep-hcl
train: {extends: train-hcl, per: tissue}
seeds: [0, 1, 2, 3, 4]
published:
  accuracy: [0.851, 0.985]  # over 35 tissues (Jiao et al. 2023)
