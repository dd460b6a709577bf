"""The folders that counting pipelines write. Each holds the same cells several times, so one matrix is chosen."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

H5_OR_MTX = r"(\.h5|/matrix\.mtx(\.gz)?)"
MTX = r"\.mtx(\.gz)?"

# What follows a run's prefix in the paths of the files that its tool writes.
ANY_FILE = ""
TENX_FILES = (
    r"(sample_)?(raw|filtered)_|(multi|per_sample_outs|count|cell_types)/|((binned|segmented)_outputs|spatial)[./]|"
    r"(\w+_)?analysis/|deconvolution/|vdj_|config\.csv|aggregation\.csv|(feature_reference|probe_set|target_panel)\.|"
    r"(metrics_)?summary\.|molecule_info\.|feature_slice\.|spatial_enrichment\.|atac_|per_barcode_metrics\."
)
XENIUM_FILES = (
    r"cell_feature_matrix|(cells|cell_boundaries|nucleus_boundaries|transcripts|analysis|aux_outputs)[./_]|metr"
)
CELLBENDER_FILES = r"(_cell_barcodes\.csv|_metrics\.csv|_posterior\.h5|\.h5)$"
RHAPSODY_FILES = (
    r"(_(RSEC|DBEC|SampleTag\d|Sample_Tag|Multiplet|Metrics|Bioproduct|Seurat|VDJ|Expression)|_cell_type|\.h5mu)"
)
COSMX_FILES = r"[-_](polygons|fov_positions|tx_file|metadata)"
COSMX_MATRIX = r"(?P<run>.*/(?P<sample>[^/]+))_exprMat_file\.csv(\.gz)?"
MERSCOPE_FILES = r"cell_|detected_transcripts|sum_signals|images/"
MERSCOPE_MATRIX = r"(?P<run>.*?)cell_by_gene\.csv(\.gz)?"

TABLE = re.compile(r"\.(csv|tsv|txt|tab)(\.gz)?$", re.IGNORECASE)
WORK_FOLDER = re.compile(r"/(SC|SPATIAL)_\w+_CS/|\.mri\.tgz$|/ckpt\.tar\.gz$")


@dataclass(frozen=True)
class OutputLayout:
    """One place where a tool writes its matrix, and the other files of the same run."""

    tool: str
    matrix: str
    """Matches the path of a matrix to read. The paths of its run's files start with the group `run`."""
    run_files: str
    """What follows `run` in the paths of the run's own files."""
    tables: tuple[str, ...] = ()
    """What follows `run` in the path of a table about the cells."""


def _layouts(tool: str, matrices: list[str], run_files: str, *tables: str) -> list[OutputLayout]:
    """Returns a layout for each of the patterns of one tool's matrix."""
    return [OutputLayout(tool, matrix, run_files, tables) for matrix in matrices]


FLAT_FILES = [
    OutputLayout("CosMx", COSMX_MATRIX, COSMX_FILES, ("_metadata_file.csv", "_metadata_file.csv.gz")),
    OutputLayout("MERSCOPE", MERSCOPE_MATRIX, MERSCOPE_FILES, ("cell_metadata.csv", "cell_metadata.csv.gz")),
]
SOLO_FEATURES = ("GeneFull_Ex50pAS", "GeneFull_ExonOverIntron", "GeneFull", "Gene")
LAYOUTS = [  # the better one first
    OutputLayout("CellBender", r"(?P<run>.*/(?P<sample>[^/]+))_filtered\.h5", CELLBENDER_FILES),
    *_layouts(
        "cellranger multi",
        [
            rf"(?P<run>.*/)per_sample_outs/(?P<sample>[^/]+)/(count/)?sample_(filtered_)?feature_bc_matrix{form}"
            for form in (r"\.h5", H5_OR_MTX)
        ],
        TENX_FILES,
    ),
    *_layouts(
        "Space Ranger",
        [
            rf"(?P<run>.*?)({folder}\.tar(\.gz)?/)?(?<=/)({folder}/)?{matrix}{H5_OR_MTX}"
            for folder, matrix in (
                ("segmented_outputs", "filtered_feature_cell_matrix"),
                ("binned_outputs", "square_008um/filtered_feature_bc_matrix"),
            )
        ],
        TENX_FILES,
    ),
    *_layouts(
        "Cell Ranger or Space Ranger",
        [
            rf"(?P<run>.*?)(count/)?(sample_)?filtered_(feature_bc_matrix|gene_bc_matrices(_h5|_mex)?){form}"
            for form in (r"\.h5", rf"(/(?P<genome>[^/]+))?/matrix{MTX}")
        ],
        TENX_FILES,
        "aggregation.csv",
        "spatial/tissue_positions.csv",
        "spatial/tissue_positions_list.csv",
    ),
    *_layouts(
        "Xenium",
        [rf"(?P<run>.*?)cell_feature_matrix{form}" for form in (r"\.h5", H5_OR_MTX)],
        XENIUM_FILES,
        "cells.csv.gz",
    ),
    *FLAT_FILES,
    *_layouts(
        "BD Rhapsody",
        [
            rf"(?P<run>.*/(Combined_)?(?P<sample>((?!_SampleTag\d|_Multiplet)[^/])+))_{kind}_MolsPerCell{form}"
            for kind in ("RSEC", "DBEC")
            for form in (rf"_MEX(\.zip)?/(.*/)?matrix{MTX}", r"\.csv(\.gz)?")
        ],
        RHAPSODY_FILES,
        "_Sample_Tag_Calls.csv",
    ),
    *_layouts(
        "STARsolo",
        [
            rf"(?P<run>.*?)Solo\.out/{kind}/{cells}/matrix{MTX}"
            for cells in ("filtered", "raw")
            for kind in SOLO_FEATURES
        ],
        r"Solo\.out/|SJ\.out|ReadsPerGene\.out",
    ),
    *_layouts(
        "kallisto bustools",
        [
            rf"(?P<run>.*/)counts_{cells}/{name}"
            for cells in ("filtered", "unfiltered")
            for name in (rf"cells_x_genes(\.total)?{MTX}", r"adata\.(h5ad|loom)", rf"cells_x_genes\.mature{MTX}")
        ],
        r"counts_\w+/|transcripts\.txt|filter_barcodes\.txt|.*(whitelist|onlist)\.txt|tmp/",
    ),
    OutputLayout(
        "alevin-fry", rf"(?P<run>.*?/)(af_quant/)?alevin/quants_mat{MTX}", r"alevin/|af_(quant|map)/|featureDump"
    ),
    *_layouts(
        "Parse",
        [
            rf"(?P<run>.*/){folder}DGE_filtered/(count_matrix|DGE){MTX}"
            for folder in ("all-(sample|well)/", "(?P<sample>[^/]+)/")
        ],
        r"([^/]+/)?(DGE_\w+|report|figures)/|process/|agg_samp|all_summaries",
    ),
]


@dataclass
class PipelineRun:
    """The output of one run of a counting pipeline: the files whose paths start with `prefix`."""

    layout: OutputLayout
    prefix: str
    matrices: dict[str, str | None] = field(default_factory=dict)
    """The path of each matrix to read, with the sample's name if the path tells it."""
    source_run: "PipelineRun | None" = None
    """The run whose matrix this one has corrected."""

    def owns(self, path: str) -> bool:
        """Returns whether a file is part of this run, and so is no sample of its own."""
        if path in self.matrices:
            return True
        if self.source_run and self.source_run.owns(path):
            return True
        if TABLE.search(path) and path.startswith(self._prefix_of_tables):
            return True
        if not path.startswith(self.prefix):
            return False

        is_10x_outs_folder = self.prefix.endswith("/outs/") and self.layout.run_files == TENX_FILES
        pattern = ANY_FILE if is_10x_outs_folder else self.layout.run_files
        return bool(re.match(pattern, path.removeprefix(self.prefix)))

    @property
    def _prefix_of_tables(self) -> tuple[str, ...]:
        """How the paths of the run's tables start. Tools add new ones with every release, and none is a matrix."""
        if self.prefix.endswith(("/", "_", ".")):
            return (self.prefix,)
        return tuple(prefix + mark for prefix in self.prefixes for mark in "_.")

    @property
    def prefixes(self) -> tuple[str, str]:
        """The prefix with and without `Combined_`, which is Rhapsody's mark on the matrix of all samples."""
        return self.prefix, re.sub("/Combined_([^/]*)$", r"/\1", self.prefix)


def _cellbender_source(prefix: str, matrices: Collection[str]) -> PipelineRun | None:
    """Returns the run of Cell Ranger in whose folder CellBender ran. It holds the same cells uncorrected."""
    outs, is_in_outs, _ = prefix.rpartition("/outs/")
    folder = f"{outs}/outs/" if is_in_outs else prefix.rpartition("/")[0] + "/"
    pattern = re.escape(folder) + rf"(raw|filtered)_feature_bc_matrix{H5_OR_MTX}"
    if any(re.fullmatch(pattern, path) for path in matrices):
        return PipelineRun(OutputLayout("Cell Ranger", pattern, TENX_FILES), folder)
    return None


def _has_cellbender_files(prefix: str, files: Collection[str]) -> bool:
    """Returns whether CellBender's other outputs lie beside a `_filtered.h5`, a name that anyone may use."""
    return any(prefix + ending in files for ending in (".h5", "_cell_barcodes.csv"))


def find_runs(matrices: Collection[str], files: Collection[str]) -> list[PipelineRun]:
    """Returns the pipelines' runs among some files, each with the best matrix for each of its samples."""
    runs: list[PipelineRun] = []
    for layout in LAYOUTS:
        runs_by_prefix: dict[str, PipelineRun] = {}
        for path in matrices:
            match = re.fullmatch(layout.matrix, path)
            if not match or any(run.owns(path) for run in runs):
                continue
            prefix = match["run"]
            if layout.tool == "CellBender" and not _has_cellbender_files(prefix, files):
                continue

            sample = match.groupdict().get("sample")
            genome = match.groupdict().get("genome")
            run = runs_by_prefix.setdefault(prefix, PipelineRun(layout, prefix))
            if layout.tool == "CellBender":
                run.source_run = _cellbender_source(prefix, matrices)
            if sample not in run.matrices.values() or genome:
                run.matrices[path] = sample
        runs += runs_by_prefix.values()
    return runs
