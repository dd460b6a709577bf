# The weight of DeePSLoc's contrastive loss.
kind: sweep
name: sweep-beta
train: {dataset: hpa, settings: {s_weight: 0}}
vary:
  settings.beta: [0, 0.25, 0.5, 0.75]
seeds: [0, 1, 2]
