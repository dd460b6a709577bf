"""The Human Protein Atlas's XML, one gene at a time: its images, and the locations that it gives."""

from collections.abc import Callable, Iterator
from xml.etree.ElementTree import Element, ParseError, iterparse

from lakeloc import storage
from lakeloc.errors import InputError
from lakeloc.images.formats.manifest import Entry
from lakeloc.images.model.settings import CYTOPLASMIC_OR_MEMBRANOUS, NUCLEAR
from lakeloc.tabular.errors import errors_naming

SUFFIXES = (".xml", ".xml.gz")
INTENSITIES = ("negative", "weak", "moderate", "strong")
CALL = "atlas_call"
"""The column with the location that the atlas's specialists gave to a stain in its tissue."""
CALLS = {"nuclear": NUCLEAR, "cytoplasmic/membranous": CYTOPLASMIC_OR_MEMBRANOUS}

Columns = dict[str, str | None]
Accept = Callable[[Columns], bool]
"""Tells from an image's metadata whether the ingest wants it."""


def genes(url: str) -> Iterator[Element]:
    """Yields each gene's element. An element is emptied when the next is asked for, so that memory stays flat."""
    with errors_naming(url), storage.filesystem(url).open(url, compression="infer") as file:
        try:
            for _, element in iterparse(file):
                if element.tag == "entry":
                    yield element
                    element.clear()
        except ParseError as error:
            raise InputError(f"{url} is truncated, or is not XML ({error}). Download it again.") from None


def names(gene: Element) -> Columns:
    """Returns a gene's symbol and Ensembl id, as the columns `protein` and `ensembl_id`."""
    identifier = gene.find("identifier")
    ensembl_id = None if identifier is None else identifier.get("id")
    return {"protein": gene.findtext("name"), "ensembl_id": ensembl_id}


def locations(gene: Element, reliabilities: set[str]) -> tuple[str, ...]:
    """Returns a gene's subcellular locations, or none if their reliability is not among those asked for."""
    reliability = gene.findtext("cellExpression/verification", "").lower()
    if reliabilities and reliability not in reliabilities:
        return ()
    return tuple(location.text.strip() for location in gene.findall("cellExpression/data/location") if location.text)


def images(
    gene: Element, base: str, accept: Accept, reliabilities: set[str], *, by_tissue: bool = False
) -> Iterator[Entry]:
    """Yields an entry for each of a gene's images. Relative addresses start at `base`.

    An image is kept if the staining of any of its cell types is accepted; the strongest such is recorded. With
    `by_tissue`, its locations are the calls for those cell types, and not the gene's in cell lines.
    """
    labels = locations(gene, reliabilities)
    for tissue, tissue_columns in _tissues(gene):
        for patient in tissue.findall("patient"):
            candidates = _patient_columns(patient, tissue, names(gene) | tissue_columns)
            accepted = list(filter(accept, candidates))
            if not accepted:
                continue
            columns = max(accepted, key=_intensity_rank)
            if by_tissue:
                calls = {call.strip() for each in accepted for call in (each[CALL] or "").split(",")}
                labels = tuple(sorted(CALLS[call] for call in calls if call in CALLS))
            for address in _image_addresses(patient):
                yield Entry(address, storage.resolve(address, base), columns, labels)


def _tissues(gene: Element) -> Iterator[tuple[Element, Columns]]:
    """Yields each tissue that each of a gene's antibodies stained, with its antibody, name and condition."""
    for antibody in gene.findall("antibody"):
        for assay in antibody.findall("tissueExpression"):
            condition = "normal" if assay.get("assayType", "").lower() == "tissue" else "cancer"
            for tissue in assay.findall("data"):
                columns = {"antibody": antibody.get("id"), "tissue": tissue.findtext("tissue"), "condition": condition}
                yield tissue, columns


def _patient_columns(patient: Element, tissue: Element, common: Columns) -> Iterator[Columns]:
    """Yields the metadata of a patient's images, once for each staining that was scored."""
    # Cancers are scored patient by patient, and normal tissue cell type by cell type.
    cell_types = tissue.findall("tissueCell") if patient.find("quantity") is None else []
    patient_id = patient.findtext("patientId")
    for scored in cell_types or [patient]:
        yield common | _staining(scored) | {"patient": patient_id}


def _image_addresses(patient: Element) -> Iterator[str]:
    for node in patient.findall("sample/assayImage/image/imageUrl"):
        address = (node.text or "").strip()
        if address:
            yield address


def _staining(node: Element) -> Columns:
    """Returns the intensity and quantity of the staining of a patient or a cell type, in lower case."""
    levels = (level.text for level in node.findall("level") if level.get("type", "").lower() == "intensity")
    intensity = next(levels, None)
    quantity = node.findtext("quantity", "").lower()
    location = node.findtext("location", "").lower()
    return {"intensity": intensity and intensity.lower(), "quantity": quantity or None, CALL: location or None}


def _intensity_rank(columns: Columns) -> int:
    """Returns a number that grows with the staining's intensity, and is -1 if that is not known."""
    return INTENSITIES.index(columns["intensity"]) if columns["intensity"] in INTENSITIES else -1
