"""What a user tells of the parts of each slide: outlines from QuPath, and a sheet of an array's cores."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from lakeloc import storage
from lakeloc.errors import InputError
from lakeloc.images.formats.arrays import parse_position
from lakeloc.images.formats.manifest import Entry, metadata_columns
from lakeloc.images.formats.qupath import Outline, read_outlines
from lakeloc.images.store.records import CORE
from lakeloc.tabular.sheets import read_sheet

Columns = dict[str, str | None]


@dataclass(frozen=True)
class Guide:
    """The outlines of one slide, and the columns of its cores by their positions. Either may be empty."""

    outlines: list[Outline]
    cores: dict[str, Columns]


def _names_of(entry: Entry) -> list[str]:
    """Returns what a user may call an image: its path, its file's name, and that without one suffix or two."""
    name = storage.basename(entry.id)
    return [entry.id, name, name.rsplit(".", 1)[0], name.rsplit(".", 2)[0]]


def _outline_files(url: str, entries: Sequence[Entry]) -> list[str]:
    """Returns each image's GeoJSON file: the one that was given, or in a folder the one with the image's name."""
    urls = {file.url for file in storage.files(url)}
    if urls == {url}:
        if len(entries) > 1:
            remedy = "Give --regions a folder with a file for each, such as a.geojson for a.svs."
            raise InputError(f"{url} outlines one image, and there are {len(entries):,}. {remedy}")
        return [url]

    files = []
    for entry in entries:
        fitting = [file for name in _names_of(entry) if (file := f"{url}/{name}.geojson") in urls]
        if not fitting:
            raise InputError(f"{url} has no {entry.id}.geojson. Add it, or leave that image out.")
        files.append(fitting[0])
    file, n_images = Counter(files).most_common(1)[0]
    if n_images > 1:
        raise InputError(f"{file} fits {n_images} images. Name each file after its image's whole path or scene.")
    return files


def _core_sheets(url: str, entries: Sequence[Entry]) -> list[dict[str, Columns]]:
    """Returns for each slide the sheet's rows by position. Without a column `slide`, all are sections of one block."""
    sheet = read_sheet(url, expect=CORE)
    texts = sheet.required_column(sheet.find_column(CORE, "position") or CORE)
    slides = sheet.required_column("slide") if sheet.find_column("slide") else None
    metadata = metadata_columns(sheet, texts.name, sheet.find_column("slide"))

    of_entries = []
    for entry in entries:
        cores: dict[str, Columns] = {}
        for line, text in (texts if slides is None else texts[slides.isin(_names_of(entry))]).items():
            position = parse_position(text)
            if not position:
                raise InputError(f"{url}, line {line}: the core is {text!r}. Give its row and column, such as B2.")
            name = "".join(map(str, position))
            if name in cores:
                raise InputError(f"{url}, line {line}: {name} is listed twice. Keep one row, or add a column slide.")
            cores[name] = metadata.loc[line].to_dict()
        if not cores:
            raise InputError(f"{url} has no row whose slide is {entry.id}. Add its cores.")
        of_entries.append(cores)
    return of_entries


def read_guides(regions: str | None, cores: str | None, entries: Sequence[Entry]) -> dict[str, Guide]:
    """Returns the guide of each image by its id, from the URLs of a job's outlines and sheet, if it has either."""
    if not regions and not cores:
        return {}
    guides = {entry.id: Guide([], {}) for entry in entries}
    if len(guides) < len(entries):
        raise InputError("Several images have one name, so their regions or cores could be mixed up. Rename them.")
    if regions:
        for guide, url in zip(guides.values(), _outline_files(regions, entries), strict=True):
            guide.outlines.extend(read_outlines(url))
    if cores:
        for guide, of_slide in zip(guides.values(), _core_sheets(cores, entries), strict=True):
            guide.cores.update(of_slide)
    return guides


def _far_corner(positions: Collection[str]) -> str:
    """Returns the position in the last row and the last column."""
    rows, columns = zip(*filter(None, map(parse_position, positions)), strict=True)
    return f"{max(rows, key=lambda row: (len(row), row))}{max(columns)}"


def check_grid(listed: Collection[str], found: Collection[str]) -> None:
    """Refuses a grid of another size than its sheet's: if its first row is lost, every core has another's patient."""
    if not found:
        raise InputError("no grid of separate cores is found on it. Check its scale (mpp), or leave out --cores.")
    on_slide = _far_corner(found)
    in_sheet = _far_corner(listed)
    if on_slide != in_sheet:
        cause = f"its cores run from A1 at the top left to {on_slide}, and the sheet's to {in_sheet}"
        remedy = "List each row and column that has tissue, controls too, and no outer one that has none."
        raise InputError(f"{cause}, so patients could be mixed up. {remedy}")
