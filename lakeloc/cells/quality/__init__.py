"""Which barcodes are good cells: empty droplets, damaged cells and doublets, judged one run at a time."""
