# scTransSort's main experiment on the Mouse Cell Atlas: a model for each tissue, on five random 80:20 splits.
kind: sweep
name: sweep-mca
train: {extends: train-mca, per: tissue}
seeds: [0, 1, 2, 3, 4]
published:
  accuracy: [0.855, 0.982]  # over 26 tissues (Jiao et al. 2023)
