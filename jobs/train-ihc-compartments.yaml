# The ready-made model ihc-compartments. docs/benchmarks/README.md says what raw/ must hold.
kind: train
model: ihc-compartments
preset: frozen
test_fraction: 0
validation_fraction: 0
ingest: {location_map: compartments}
# Each study is a laboratory. Only these images have a licence that lets a shipped model learn from them.
references:
  - {name: hpa-cores, study: hpa, sources: [raw/images/single_label.csv], mpp: 0.5}
  - name: hpa-crops
    study: hpa
    sources: &more [raw/images-more-proteins/manifest.csv]
    label_column: compartment
    where: [protein=PODXL]
    mpp: 0.5
  - name: pathology-atlas-new
    study: pathology-atlas
    sources: &new [raw/images-new-proteins/manifest.csv]
    where: ["protein=MS4A1,HBsAg (viral)"]
  - {name: pathology-atlas-more, study: pathology-atlas, sources: *more, label_column: compartment, where: [protein=CD34]}
  - name: pathology-atlas-other
    study: pathology-atlas
    sources: &other [raw/images-other-labs/manifest.csv]
    where: ["protein=CHGA,SYP,trypsin,pan-keratin (OSCAR)"]
  - {name: pbpath-new, study: pbpath, sources: *new, where: [protein=CALB2]}
  - {name: pbpath-more, study: pbpath, sources: *more, label_column: compartment, where: [slide_id=PBPath-challenge1]}
  - {name: bozek, sources: *more, label_column: compartment, where: [protein=ERBB2]}
  - {name: scikit-image, sources: *more, label_column: compartment, where: [protein=FHL2]}
  - {name: immunopy, sources: *other, where: [protein=MKI67, licence=MIT (repo)]}
  - {name: openslide, sources: *other, where: [protein=MKI67, licence=free to use and distribute (OpenSlide test data)]}
  - {name: kather, sources: *other, where: [protein=PECAM1]}
settings:
  multi_label: true
  s_tiles: 4500
about:
  summary: Nuclear, cytoplasmic or membranous, in any section that is stained with DAB
  licence: cc-by-sa-4.0
  sources:
    - The frozen features of DINOv2-small (Oquab et al. 2023; Meta Platforms, Apache-2.0), which ship with lakeloc.
    - >-
      82 cores of five proteins from the Human Protein Atlas, proteinatlas.org (Uhlén et al. 2015; CC BY-SA), as
      G.-H. Liu et al. selected and labelled them, and four crops of PODXL from it, through Murphy et al. 2022.
    - >-
      25 images of CD20, CD34, HBsAg, chromogranin, synaptophysin, trypsin and keratin from Serdar Balci's Pathology
      Atlas, doi:10.5281/zenodo.6382734 (MIT, CC BY 4.0).
    - >-
      13 crops of calretinin, β-catenin and keratin from the Pancreatobiliary Pathology Society's Challenging Case 1
      (MIT).
    - Three crops of HER2 from the Bozek lab's HER2-overexpression (Apache-2.0).
    - An image of FHL2 from the Center for Microscopy And Molecular Imaging, through scikit-image (no known restrictions).
    - An image of Ki-67 from Eugene Dvoretsky's immunopy (MIT), and one of CD31 by Jakob N. Kather (MIT).
    - Two crops of Ki-67 from OpenSlide's test data (free to use and distribute), by Pete Bankhead.
    - Virtual stains, which lakeloc paints on those images.
    - >-
      Except for the cores, the images' compartments are model-labelled from each marker's known biology, and so is
      the table that sorts locations into compartments.
  not_for:
    - Organelles. Mitochondria, vesicles and filaments are all Cytoplasmic.
    - Red chromogens, double stains, fluorescence, or proteins that lie outside cells.
    - Scoring HER2, PD-L1 or any other marker, diagnosis, or any other clinical use.
