"""Atlases that never saw some of their studies."""

import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from benchmarks.cells.atlases import add_subtypes, lake_with_public_data, train_without
from lakeloc.results.export import export_model

FOLDS = {
    "human-atlas-1": {
        "cells/pbmc_10x_3k": ["pbmc-3k-cells"],
        "cells/pbmc_ding_dropseq_2000genes": ["ding-cells"],
        "cells/pbmc_ding_indrops_2000genes": ["ding-cells"],
        "cells/blood_marrow_triana_462genes": ["triana-cells"],
        "cells/pancreas_baron_human": ["baron"],
        "cells/pancreas_xin_980genes": ["xin-cells"],
        "tissues/brain_darmanis": ["darmanis"],
        "tissues/lymphoid_tissue_kleshchevnikov": ["kleshchevnikov", "madissoon"],  # it has cells of those spleens
        "tissues/spatial_xenium_breast_cancer": ["xenium"],
    },
    "human-atlas-2": {
        "cells/pbmc_zheng_sorted": ["zheng-cells"],
        "cells/pbmc_10x_3chemistries_1767genes": ["kang-cells"],
        "cells/pancreas_enge": ["enge-cells"],
        "cells/pancreas_segerstolpe_2000genes": ["segerstolpe-cells"],
        "cells/lung_zilionis_human": ["zilionis"],
        "tissues/breast_gtex_nuclei": ["gtex"],
        "tissues/tumour_colorectal_4210genes": ["colorectal"],
        "tissues/tumour_oligodendroglioma_tirosh": ["tirosh"],
    },
    "mouse-atlas-1": {
        "cells/immune_tabula_muris_10x": ["tabula-muris"],
        "cells/immune_zilionis_mouse_lung": ["zilionis"],
        "cells/pancreas_baron_mouse": ["baron"],
        "tissues/liver_mouse_tms_726genes": ["tabula-muris-senis", "tabula-muris"],
        "tissues/marrow_mouse_baccin": ["baccin"],
        "tissues/skin_mouse_joost": ["joost"],
        "tissues/spatial_merfish_mouse_hypothalamus": ["moffitt"],
    },
}
"""The files that the atlases learn from, and their studies in the job. An atlas is trained without each fold."""
PROFILES_OF_STUDY = {"madissoon": ("Spleen_HCA", "Esophagus_HCA", "Lung_HCA"), "tabula-muris": ("tabula_muris_organs",)}
"""What the second stage must then do without."""


@contextmanager
def kept_folder():
    """Yields the folder that the command line names for what is slow to make, or else a temporary one."""
    with tempfile.TemporaryDirectory() as temporary:
        yield Path(sys.argv[1] if sys.argv[1:] else temporary).resolve()


def atlas_for(file, folder):
    """Returns an atlas of which neither stage has seen a file's study: the ready-made one, or one in the folder."""
    fold = next((fold for fold, files in FOLDS.items() if file in files), None)
    if not fold:
        return "mouse-atlas" if "mouse" in file else "human-atlas"
    model = folder / fold
    if not model.exists():
        studies = {study for of_file in FOLDS[fold].values() for study in of_file}
        with lake_with_public_data() as lake:
            trained = train_without(lake, fold.rpartition("-")[0], studies)
            export_model(trained, str(model))
        profiles = [name for study in studies for name in PROFILES_OF_STUDY.get(study, ())]
        add_subtypes(model, profiles)
    return str(model)
