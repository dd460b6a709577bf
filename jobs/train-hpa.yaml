# DeePSLoc on the Human Protein Atlas, by HPA-18's recipe. Try --dry-run first: it tells the size of the download.
kind: train
dataset: hpa
model: hpa
test_fraction: 0.2
ingest:
  kind: ingest-images
  sources: [raw/hpa]
  downloads:
    raw/hpa: https://v23.proteinatlas.org/download/proteinatlas.xml.gz  # it lists the images, and has the locations
  # To compare with cancers, add liver cancer, breast cancer, prostate cancer and urothelial cancer.
  tissues: [liver, breast, prostate, urinary bladder]
  intensity: [strong, moderate]
  quantity: [">75%"]
  labels_from: cell lines  # or tissue, for the atlas's own call on each stain. The next two keys then have no effect
  reliability: [enhanced, supported, approved]
  location_map: hpa18  # or your own copy of lakeloc/images/ingest/hpa18.csv
  skip_bad: true
  if_missing: >-
    Download proteinatlas.xml.gz (or single genes' XML, such as https://www.proteinatlas.org/ENSG00000134057.xml)
    from https://www.proteinatlas.org/about/download.
