"""Malignant cells: how many are marked in tumours, and how many normal cells in any study.

python -m benchmarks.cells.malignant
"""

import warnings

import anndata

import lakeloc
from benchmarks.common import data_folder, markdown, publish

TUMOURS = {
    "fine-types/tumour_breast_wu": "breast cancer",
    "tissues/tumour_oligodendroglioma_tirosh": "oligodendroglioma",
    "tissues/tumour_colorectal_4210genes": "colorectal cancer, 4,210 genes",
}
NOT_HEALTHY = ("tumour", "cancer", "lines", "lung_zilionis_human", "profiles")
"""Parts of the names of files that may hold malignant cells, or that hold no single cells."""


def verdicts(adata):
    """Returns `is_malignant`. It does not depend on the model."""
    with warnings.catch_warnings(action="ignore"):
        calls = lakeloc.load_model("human-atlas").predict(adata, progress=False, allow_other_species=True, min_genes=1)
    return calls["is_malignant"]


def share(is_marked):
    """A cell that was not judged counts as not marked."""
    return f"{is_marked.sum():,} of {len(is_marked):,}"


def healthy_studies():
    for folder in ("cells", "tissues", "fine-types"):
        for path in sorted((data_folder() / folder).glob("*.h5ad")):
            if not any(word in path.stem for word in NOT_HEALTHY):
                yield path


if __name__ == "__main__":
    rows = []
    for name, title in TUMOURS.items():
        adata = anndata.read_h5ad(data_folder() / f"{name}.h5ad")
        is_marked = verdicts(adata)
        truth = adata.obs["malignant"].to_numpy(bool)
        rows.append([title, share(is_marked[truth]), share(is_marked[~truth])])

    healthy = {path.stem: verdicts(anndata.read_h5ad(path)) for path in healthy_studies()}
    judged = {name: is_marked.dropna() for name, is_marked in healthy.items() if is_marked.notna().any()}
    for name, is_marked in judged.items():
        print(name, share(is_marked))
    n_marked = sum(is_marked.sum() for is_marked in judged.values())
    title = f"healthy studies: {len(judged)} of {len(healthy)} could be judged"
    rows.append([title, "", f"{n_marked:,} of {sum(map(len, judged.values())):,}"])
    publish("malignant", markdown(["study", "malignant cells marked", "other cells marked"], rows))
