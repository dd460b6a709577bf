# DeePSLoc's guided patches against random ones, over their number T.
kind: sweep
name: sweep-patches
train:
  dataset: hpa
  settings: {tissue_mask: false, suppress_overlap: false, s_weight: 0}
vary:
  settings.placement: [stain, activation, random]
  settings.patches: [1, 4, 7, 10, 13, 16, 19]
seeds: [0, 1, 2]
