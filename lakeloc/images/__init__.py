"""DeePSLoc: from stained tissue images to subcellular locations."""
