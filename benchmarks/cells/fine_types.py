"""The atlases, as `--model auto` runs them with no `--tissue`, against the authors' types of studies they never saw.

python -m benchmarks.cells.fine_types [FOLDER]

FOLDER keeps what is slow to make: the atlas that is trained without some studies, and the peer's calls.
"""

import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import anndata
import pandas as pd

import lakeloc
from benchmarks.cells.atlases import actinn_calls, called_terms, lake_with_public_data, percentages, train_without
from benchmarks.cells.authors import VERDICTS, shares_by_type, true_terms
from benchmarks.common import ROOT, data_folder, markdown, publish
from lakeloc.cells.taxonomy.cell_types import TissueTable
from lakeloc.results.export import export_model

IN_VIEW = (
    "fine-types/tumour_breast_wu",
    "fine-types/pancreas_nuclei_tosti",
    "fine-types/mouse_fetal_liver_su",
    "cells/pbmc_kang_1267genes",
    "tissues/spatial_cosmx_lung_cancer",
)
SET_ASIDE = (
    "fine-types/tumour_stroma_headneck_puram",
    "fine-types/breast_komen",
    "fine-types/mouse_interneurons_tasic",
    "fine-types/mouse_lung_steuerman",
    "fine-types/spatial_merfish_lung_cancer",
)
"""No ready-made model has learned from these ten. The docs say how far the last five were looked at."""
LEFT_OUT = {
    "cells/pbmc_10x_3k": ["pbmc-3k-cells"],
    "cells/pbmc_zheng_sorted": ["zheng-cells"],
    "cells/pbmc_ding_dropseq_2000genes": ["ding-cells"],
    "cells/pbmc_ding_indrops_2000genes": ["ding-cells"],
    "cells/pbmc_10x_3chemistries_1767genes": ["kang-cells"],
    "cells/blood_marrow_triana_462genes": ["triana-cells"],
    "cells/pancreas_baron_human": ["baron"],
    "cells/pancreas_enge": ["enge-cells"],
    "cells/pancreas_segerstolpe_2000genes": ["segerstolpe-cells"],
    "cells/pancreas_xin_980genes": ["xin-cells"],
    "cells/lung_zilionis_human": ["zilionis"],
    "tissues/brain_darmanis": ["darmanis"],
    "tissues/breast_gtex_nuclei": ["gtex"],
    "tissues/lymphoid_tissue_kleshchevnikov": ["kleshchevnikov", "madissoon"],
    "tissues/tumour_colorectal_4210genes": ["colorectal"],
    "tissues/tumour_oligodendroglioma_tirosh": ["tirosh"],
    "tissues/spatial_xenium_breast_cancer": ["xenium"],
}
"""The human files that the atlases learn from, and their studies in the job. One atlas is trained without them all."""
PROFILES_LEFT_OUT = ("Spleen_HCA", "Esophagus_HCA", "Lung_HCA")  # Madissoon's, in the second stage
OF_NO_ORGAN = {"fine-types/embryo_human_yan": "embryos", "fine-types/lines_pollen": "cultured cells"}
FEWEST_GENES_FOR_ACTINN = 4000  # it refuses panels and mice; the mouse files are all narrower


def atlas_without_human_cells(folder):
    """Returns the folder of a human atlas of which neither stage has seen the studies that are left out."""
    model = folder / "human-atlas"
    if not model.exists():
        studies = {study for of_file in LEFT_OUT.values() for study in of_file}
        with lake_with_public_data() as lake:
            export_model(train_without(lake, "human-atlas", studies), str(model))
        script = ROOT / "scripts/add_subtypes.py"
        subprocess.run([sys.executable, script, data_folder(), model, *PROFILES_LEFT_OUT], check=True)
    return model


def read(file):
    return anndata.read_h5ad(data_folder() / f"{file}.h5ad")


def calls_of(model, adata):
    """Returns the term that a model gives each cell, when it sees none of the metadata."""
    with warnings.catch_warnings(action="ignore"):
        bare = anndata.AnnData(adata.X, adata.obs[[]], adata.var)
        return called_terms(model.predict(bare, progress=False, quality=False, malignant=False))


def mean_row(title, shares, files):
    types = pd.concat(shares[file] for file in files)
    return [title, str(len(files)), str(len(types)), *percentages(types.mean()).split(" / ")]


def main(folder):
    auto = lakeloc.load_model("auto")
    left_out = lakeloc.load_model(atlas_without_human_cells(folder))
    studies = {file: read(file) for file in (*IN_VIEW, *SET_ASIDE, *LEFT_OUT)}
    truths = {file: true_terms(file, adata.obs) for file, adata in studies.items()}
    shares = {}
    for file, adata in studies.items():
        shares[file] = shares_by_type(*truths[file], calls_of(left_out if file in LEFT_OUT else auto, adata))
        print(file, percentages(shares[file].mean()), flush=True)

    wide = {file: adata for file, adata in studies.items() if adata.n_vars >= FEWEST_GENES_FOR_ACTINN}
    of_peer = {file: shares_by_type(*truths[file], calls) for file, calls in actinn_calls(wide, folder).items()}
    rows = [
        mean_row("never learned, in view", shares, IN_VIEW),
        mean_row("never learned, set aside", shares, SET_ASIDE),
        mean_row("left out", shares, LEFT_OUT),
        mean_row("**all**", shares, studies),
        mean_row("4,000 genes or more: lakeloc", shares, wide),
        mean_row("4,000 genes or more: actinn-jax", of_peer, wide),
    ]
    publish("fine-types", markdown(["% of calls", "files", "types", *VERDICTS], rows))

    table = TissueTable.read()
    for file, title in OF_NO_ORGAN.items():
        calls = pd.Series(calls_of(auto, read(file)))
        is_of_an_organ = calls.map(lambda call: bool(table.occurrence(call).tissues))
        print(f"{title} with an organ's type: {is_of_an_organ.mean():.0%}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1] if sys.argv[1:] else temporary).resolve())
