"""Gives each reader spoilt copies of a good file: `FOLDER`. It caps its own memory, so it runs as a process."""

import gzip
import random
import resource
import shutil
import sys
import warnings
from collections import Counter
from pathlib import Path

import tifffile

from tests.support import Cli, drawn, small_cells, write_10x_h5, write_mtx

MOST_BYTES, CASES_EACH = 3 << 30, 40
ODD = [b"\0", b"\xff", b'"', b"\n", b",", b"\t", b"-", b"9" * 30, b"e999", b"nan", b"[", b"&a ", b"*a", b": ", b"\r"]


def spoilt(content, rng):
    for _ in range(rng.choice([1, 1, 2, 8])):
        at = rng.randrange(min(len(content), rng.choice([200, 10**9])) or 1)
        middle = rng.choice([b"", rng.choice(ODD), rng.randbytes(rng.randint(1, 4)), content[at : at + 50] * 2])
        content = (
            content[:at] + middle + (b"" if rng.random() < 0.15 else content[at + rng.choice([0, len(middle), 9]) :])
        )
    return content


def good_files(folder):
    """Each file, with the command that reads it."""
    cells, ingest = small_cells(), ["ingest", "cells", "--name=x", "--dry-run"]
    matrix, mtx = write_10x_h5(cells, folder), write_mtx(cells, folder)
    cells.to_df().T.assign(biotype="coding").to_csv(folder / "cells.csv")
    cells.to_df().to_csv(folder / "cells.txt.gz", sep=" ", index_label=False)
    cells.obs.to_csv(folder / "labels.csv")
    cells.obs.to_excel(folder / "labels.xlsx")
    shutil.copy(Path(__file__).with_name("files") / "seurat.rds", folder)
    shutil.make_archive(folder / "run", "gztar", mtx)
    shutil.make_archive(folder / "run", "zip", mtx)
    (folder / "sheet.csv").write_text("path,sample,condition\ncells.h5,a,sick\n")
    (folder / "map.csv").write_text("from,to,note\nINS,GCG,a\nSST,PPY,b\n")
    (folder / "job.yaml").write_text("kind: annotate-new\nroutes:\n  - &a {match: '*', model: m}\n  - {<<: *a}\n")
    drawn(size=256).save(folder / "a.jpg")
    drawn(size=256).save(folder / "a.png")
    tifffile.imwrite(folder / "a.tif", drawn(size=256), compression="zlib", tile=(64, 64))
    whole = ("cells.csv", "cells.txt.gz", "seurat.rds", "run.tar.gz", "run.zip")
    return {
        **{folder / name: [*ingest, folder / name] for name in whole},
        **{path: [*ingest, mtx] for path in sorted(mtx.iterdir())},
        **{folder / name: [*ingest, matrix, "--labels", folder / name] for name in ("labels.csv", "labels.xlsx")},
        folder / "sheet.csv": [*ingest, "--samples", folder / "sheet.csv"],
        folder / "map.csv": [*ingest, matrix, f"--set=gene_map={folder}/map.csv"],
        folder / "job.yaml": ["submit", folder / "job.yaml", "--dry-run"],
        **{folder / name: ["ingest", "images", folder / name, "--name=x"] for name in ("a.jpg", "a.png", "a.tif")},
    }


def main(folder, seed=0):
    cli, rng, files = Cli(folder / "lake"), random.Random(seed), good_files(folder)
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    warnings.simplefilter("ignore")
    for path, command in files.items():
        cli(*command)
        good, statuses = path.read_bytes(), Counter()
        for _ in range(CASES_EACH):
            is_inside = good.startswith(b"\x1f\x8b") and rng.random() < 0.8  # or gzip's own checksum finds nearly all
            path.write_bytes(gzip.compress(spoilt(gzip.decompress(good), rng)) if is_inside else spoilt(good, rng))
            outcome = cli(*command, status=(0, 2))  # a changed digit leaves a good file
            statuses["error: " in outcome.err] += 1
        path.write_bytes(good)
        print(path.name, statuses[True], flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
