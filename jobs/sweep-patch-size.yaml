# scTransSort with other patch sizes.
kind: sweep
name: sweep-patch-size
train: {dataset: hcl}
vary:
  settings.patch_size: [8, 16, 32]
seeds: [0, 1, 2, 3, 4]
