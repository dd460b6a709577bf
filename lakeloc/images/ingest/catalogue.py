"""Which images an ingest takes: listed, labelled and filtered before any is fetched."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress

import pyarrow as pa

from lakeloc import storage
from lakeloc.errors import InputError, short_list
from lakeloc.images.formats import hpa_xml, manifest, slides
from lakeloc.images.formats.manifest import Entry
from lakeloc.images.ingest import locations
from lakeloc.images.ingest.options import SHIPPED_MAPS, IngestImages
from lakeloc.lake.records.datasets import require_column
from lakeloc.lake.root import Lake
from lakeloc.tabular import conditions, sheets
from lakeloc.threads import map_in_threads


@dataclass
class Catalogue:
    """The images that an ingest takes, and what the user should be warned of about them."""

    entries: list[Entry] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def columns(self) -> list[str]:
        """The names of the columns that any entry has, in the order in which they first appear."""
        return list(dict.fromkeys(name for entry in self.entries for name in entry.columns))


def location_map_url(lake: Lake, spec: IngestImages) -> str | None:
    """Returns the URL of the job's map of locations, if it has one. Some maps ship with lakeloc."""
    if spec.location_map in SHIPPED_MAPS:
        return SHIPPED_MAPS[spec.location_map]
    return spec.location_map and lake.resolve(spec.location_map)


def build_catalogue(lake: Lake, spec: IngestImages) -> Catalogue:
    """Lists, labels and filters the images of the job's sources. An image that several list is taken once."""
    reliabilities = _checked_reliabilities(spec)
    vocabulary = locations.Vocabulary(location_map_url(lake, spec))

    entries: dict[str, Entry] = {}
    for source in map(lake.resolve, spec.sources):
        for entry in _source_entries(source, lake, spec, reliabilities, vocabulary):
            entries.setdefault(entry.url, entry)
    if not entries:
        raise _nothing_passes_filters(spec)

    catalogue = Catalogue(list(entries.values()), vocabulary.warnings())
    if spec.labels:
        _check_label_coverage(catalogue, spec.labels)
    if spec.where:
        _apply_where(catalogue, spec)
    scenes = map_in_threads(slides.with_scenes, catalogue.entries, storage.MOST_REQUESTS_AT_ONCE)
    catalogue.entries = slides.one_file_of_each_slide([scene for of_file in scenes for scene in of_file])
    return catalogue


def _checked_reliabilities(spec: IngestImages) -> set[str]:
    """Returns the job's reliabilities in lower case, and refuses any that the Human Protein Atlas does not have."""
    reliabilities = {name.lower() for name in spec.reliability}
    unknown = reliabilities - set(locations.RELIABILITIES)
    if unknown:
        raise InputError(f"reliability has {short_list(unknown)}. Use any of: {short_list(locations.RELIABILITIES)}.")
    return reliabilities


def _nothing_passes_filters(spec: IngestImages) -> InputError:
    """Returns the error for an ingest whose filters leave no image."""
    keys = spec.model_dump(include={"tissues", "intensity", "quantity", "reliability"})
    filters = short_list(f"{key}={short_list(values)}" for key, values in keys.items() if values)
    sources = short_list(spec.sources)
    return InputError(f"{sources}: no labelled image passes the filters ({filters}). Loosen them, or add genes.")


def _check_label_coverage(catalogue: Catalogue, label_table: str) -> None:
    """Adds a warning if the table of labels leaves some images without a location, and fails if it leaves all."""
    unlabelled = [entry for entry in catalogue.entries if not entry.locations]
    if not unlabelled:
        return

    distinct_genes = dict.fromkeys(entry.columns.get("protein") or entry.id for entry in unlabelled)
    genes = short_list(distinct_genes, 3)
    if len(unlabelled) == len(catalogue.entries):
        remedy = "Give the manifest an ensembl_id or protein column that it knows."
        raise InputError(f"{label_table} has no location for any image ({genes}). {remedy}")
    catalogue.warnings.append(f"{len(unlabelled):,} images get no location from {label_table}: {genes}.")


def _apply_where(catalogue: Catalogue, spec: IngestImages) -> None:
    """Keeps only the catalogue's entries that meet the job's `where`, and adds the warnings about its conditions."""
    sources = short_list(spec.sources)
    where = conditions.parse(spec.where, lambda name, flag: require_column(name, catalogue.columns, sources, flag))

    schema = pa.schema(dict.fromkeys(catalogue.columns, pa.string()))
    table = pa.Table.from_pylist([entry.columns for entry in catalogue.entries], schema)
    catalogue.warnings += conditions.check_conditions(where, table, sources, is_whole=False)
    catalogue.entries = list(compress(catalogue.entries, conditions.row_mask(where, table)))


def _passes_filters(spec: IngestImages, columns: dict[str, str | None]) -> bool:
    """Returns whether an image has a tissue, intensity and quantity that the job asks for, in any case of letters."""
    filters = {"tissue": spec.tissues, "intensity": spec.intensity, "quantity": spec.quantity}
    for name, wanted in filters.items():
        if wanted and (columns.get(name) or "").casefold() not in map(str.casefold, wanted):
            return False
    return True


def _with_suffix(urls: list[str], suffixes: tuple[str, ...]) -> list[str]:
    """Returns the URLs that end in one of the suffixes."""
    return [url for url in urls if url.lower().endswith(suffixes)]


def _label_table(source: str, urls: list[str], lake: Lake, spec: IngestImages) -> str | None:
    """Returns the URL of a source's table of labels: the one that the job names, or the only table beside its XML."""
    if spec.labels:
        return lake.resolve(spec.labels)
    if not _with_suffix(urls, hpa_xml.SUFFIXES) or spec.labels_from == "tissue":
        return None

    tables = [url for url in _with_suffix(urls, sheets.SUFFIXES) if url != location_map_url(lake, spec)]
    if len(tables) > 1:
        names = short_list(map(storage.basename, tables))
        raise InputError(f"{source} has several tables ({names}). Name the one with the labels as `labels`.")
    return tables[0] if tables else None


def _source_entries(
    source: str, lake: Lake, spec: IngestImages, reliabilities: set[str], vocabulary: locations.Vocabulary
) -> Iterator[Entry]:
    """Yields one source's labelled and filtered images: from its XML, else its image files, else as a manifest."""
    urls = [file.url for file in storage.files(source) if not storage.is_hidden(file.url, source)]
    label_table = _label_table(source, urls, lake, spec)
    labels = locations.read_labels(label_table, reliabilities) if label_table else {}

    xml_urls = _with_suffix(urls, hpa_xml.SUFFIXES)
    if xml_urls:
        for url in xml_urls:
            yield from _xml_entries(url, spec, labels, reliabilities, vocabulary)
        return

    image_urls = _with_suffix(urls, manifest.SUFFIXES)
    if image_urls:
        entries = manifest.folder_entries(source, image_urls)
    elif urls == [source]:
        entries = manifest.read_manifest(source, spec.label_column)
    else:
        remedy = spec.if_missing or "Give a manifest, or a folder of images."
        raise InputError(f"{source} holds no JPEG, PNG or TIFF image and no XML. {remedy}")

    for entry in entries:
        if _passes_filters(spec, entry.columns):
            yield vocabulary(locations.fill_locations(entry, labels))


def _xml_entries(
    url: str, spec: IngestImages, labels: locations.Labels, reliabilities: set[str], vocabulary: locations.Vocabulary
) -> Iterator[Entry]:
    """Yields the images in one of the Human Protein Atlas's XML files. A table of labels replaces the XML's own."""
    accept = partial(_passes_filters, spec)
    # If the job asks for labels in any way, an image without them is not worth fetching.
    needs_locations = bool(labels or reliabilities or spec.location_map)

    for gene in hpa_xml.genes(url):
        if spec.labels_from == "tissue":  # the tables, the map and the reliabilities are all about cell lines
            entries = hpa_xml.images(gene, storage.parent(url), accept, set(), by_tissue=True)
            yield from (entry for entry in entries if entry.locations)
            continue
        for entry in hpa_xml.images(gene, storage.parent(url), accept, reliabilities):
            if labels:
                entry = locations.fill_locations(replace(entry, locations=()), labels)
            entry = vocabulary(entry)
            if entry.locations or not needs_locations:
                yield entry
