# The ready-made model ihc-compartments. docs/images.md says what raw/ must hold.
kind: train
model: ihc-compartments
test_fraction: 0
validation_fraction: 0
references:
  - {name: hpa-cores, sources: [raw/images/single_label.csv], location_map: compartments, mpp: 0.5}
  - {name: pathology-crops, sources: [raw/images-new-proteins/manifest.csv], location_map: compartments}
# Only these proteins' images have a licence that lets a shipped model learn from them.
where: ["protein=ACAT1,BCLAF1,GOLGB1,PICALM,RRBP1,MS4A1,HBsAg (viral),CALB2"]
settings:
  multi_label: true
  virtual_locations: [Nuclear, Cytoplasmic, Membranous]
  virtual_stains: 0.82
  rescanning: 0.7
  mpp: 0.6
  zoom: 0.45
  branch_d: false
  frozen_share: 0.34
  view_share: 1
  patches: 24
  training_patches: 64
  squares_read: 0.25
  clear_lead: 4
  p_steps: 750
  beta: 0
  learning_rate: 0.003
  batch_size: 16
about:
  summary: Nuclear, cytoplasmic or membranous, in any section that is stained with DAB
  licence: cc-by-sa-4.0
  sources:
    - >-
      82 cores of five proteins from the Human Protein Atlas, proteinatlas.org (Uhlén et al. 2015; CC BY-SA), as
      G.-H. Liu et al. selected and labelled them.
    - Nine crops of CD20 and HBsAg from Serdar Balci's Pathology Atlas, doi:10.5281/zenodo.6382734 (MIT, CC BY 4.0).
    - Three crops of calretinin from the Pancreatobiliary Pathology Society's Challenging Case 1 (MIT).
    - Virtual stains, which lakeloc paints on those images.
    - >-
      The crops' compartments are model-labelled from each marker's known biology, and so is the table that sorts
      locations into compartments.
  not_for:
    - Organelles. Mitochondria, vesicles and filaments are all Cytoplasmic.
    - Red chromogens, double stains, fluorescence, or proteins that lie outside cells.
    - Scoring HER2, PD-L1 or any other marker, diagnosis, or any other clinical use.
