# Five random 80:20 splits of each tissue of a stored dataset. sweep-hcl and sweep-mca are the paper's.
kind: sweep
name: sweep-tissues
train: {dataset: hcl, per: tissue}
seeds: [0, 1, 2, 3, 4]
