# Whether the order of the genes matters to scTransSort.
kind: sweep
name: sweep-gene-order
train: {dataset: hcl, preset: transformer}
vary:
  settings.shuffle_genes: [false, true]
seeds: [0, 1, 2, 3, 4]
