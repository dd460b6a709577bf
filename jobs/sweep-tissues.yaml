# scTransSort's main experiment: five random 80:20 splits of each tissue.
kind: sweep
name: sweep-tissues
train: {dataset: hcl, per: tissue}
seeds: [0, 1, 2, 3, 4]
