# DeePSLoc's branches D, P and D+P. Every trial scores all three.
kind: sweep
name: sweep-branches
train: {dataset: hpa, settings: {s_weight: 0}}
seeds: [0, 1, 2]
