# scTransSort on other studies. Ingest them with their labels, and name them: --set 'test_on=[a, b]'.
kind: sweep
name: sweep-external
train: {dataset: hcl, test_fraction: 0}
test_on: [external]
seeds: [0, 1, 2, 3, 4]
