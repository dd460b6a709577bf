"""The statistics of `compare`: against R, against scanpro, and in simulations whose truth is known."""

import numpy as np
import pandas as pd
import pytest

from lakeloc import InputError
from lakeloc.cells.analysis.propeller import propeller
from lakeloc.evaluation.design import Design, StudyColumns
from lakeloc.images.results.comparing import compare_images, organ_of

SHARES = np.array([0.05, 0.3, 0.2, 0.15, 0.1, 0.08, 0.05, 0.04, 0.02, 0.01])
TYPES = [f"type {number}" for number in range(len(SHARES))]


def asking(**changes):
    return StudyColumns(
        **{"by": "condition", "sample": "donor", "reference": None, "paired_by": None, "covariates": []} | changes
    )


def donors(rng, n=6, fold=1, cells=3000, spread=0.3):
    """Each type's abundance varies from donor to donor by a factor of about exp(spread)."""
    samples = pd.DataFrame({"donor": [f"d{i}" for i in range(2 * n)], "condition": np.repeat(["healthy", "ill"], n)})
    abundance = SHARES * rng.lognormal(0, spread, (2 * n, len(SHARES)))
    abundance[n:, 0] *= fold
    counts = rng.multinomial(rng.integers(cells // 2, 2 * cells, 2 * n), abundance / abundance.sum(1, keepdims=True))
    return samples, pd.DataFrame(counts, columns=TYPES)


@pytest.mark.parametrize("transform", ["logit", "arcsin"])
def test_rs_published_result_is_reproduced(data, transform):
    table = pd.read_csv(data / "composition/covid_counts.tsv", sep="\t")
    published = pd.read_csv(data / f"composition/covid_propeller_rep_{transform}.tsv", sep="\t", index_col=0)
    found = propeller(asking(by="Group", sample="Sample"), table.iloc[:, :2], table.iloc[:, 3:], transform).effects
    overall = found[found["level"].isna()].set_index("label").loc[published.index]
    assert np.allclose(overall[["p_value", "fdr"]], published[["P.Value", "FDR"]], rtol=1e-4, atol=0)
    severe = found[found["level"] == "Severe"].set_index("label").loc[published.index]
    assert np.allclose(severe[["mean", "reference_mean"]], published[["PropMean.Severe", "PropMean.Healthy"]])


@pytest.mark.parametrize("covariates", [[], ["batch"]])
@pytest.mark.parametrize("seed", range(3))
def test_scanpro_gives_the_same_p_values(seed, covariates):
    """It adds 0.01 to each count where R adds 0.5, so the samples are large, and that makes no difference."""
    from scanpro import scanpro

    samples, counts = donors(np.random.default_rng(seed), n=4, fold=2, cells=20_000)
    samples["batch"] = ["a", "b"] * 4
    cells = pd.concat([samples, counts], axis=1).melt(list(samples), var_name="type")
    cells = cells.loc[cells.index.repeat(cells["value"])]
    theirs = scanpro(
        cells, "type", "condition", samples_col="donor", covariates=covariates or None, verbosity=0
    ).results
    ours = propeller(asking(covariates=covariates), samples, counts).effects.set_index("label").loc[theirs.index]
    assert np.allclose(ours["p_value"], theirs["p_values"], rtol=0.03, atol=0)


def test_the_published_paired_study_needs_its_pairing(data):
    table = pd.read_csv(data / "composition/kang_counts.csv", dtype={"donor": str})

    def cd8(**changes):
        found = propeller(asking(sample="sample", **changes), table.iloc[:, :3], table.iloc[:, 3:]).effects
        return found.set_index("label").loc["CD8 T cells"]

    paired = cd8(paired_by="donor")
    assert (
        paired["reference_level"] == "ctrl"
        and paired["effect_high"] < 0
        and paired["p_value"] < 0.05 < cd8()["p_value"]
    )


def test_few_false_findings_among_cells_and_a_doubled_type_is_found():
    rng = np.random.default_rng(0)
    unchanged = pd.concat(propeller(asking(), *donors(rng)).effects for _ in range(300))
    doubled = pd.concat(propeller(asking(), *donors(rng, fold=2)).effects for _ in range(150)).query(
        "label == 'type 0'"
    )
    assert 0.03 < (unchanged["p_value"] < 0.05).mean() <= 0.06
    assert (doubled["p_value"] < 0.05).mean() >= 0.8
    assert ((doubled["effect_low"] < 1) & (doubled["effect_high"] > 1)).mean() > 0.88


def test_few_false_findings_if_one_condition_has_a_quarter_of_the_cells_and_some_types_are_rare():
    rng = np.random.default_rng(0)
    shares = np.array([0.45, 0.3, 0.15, 0.07, 0.02, 0.008, 0.001, 0.001])
    samples, _ = donors(rng, n=4)
    runs = []
    for _ in range(200):
        abundance = shares * rng.lognormal(0, 0.2, (8, len(shares)))
        counts = rng.multinomial([1000] * 4 + [250] * 4, abundance / abundance.sum(1, keepdims=True))
        runs.append(propeller(asking(), samples, pd.DataFrame(counts, columns=TYPES[: len(shares)])).effects)
    tests = pd.concat(runs).dropna(subset="p_value")
    assert (tests["p_value"] < 0.05).mean() <= 0.06
    assert "type 4" in set(tests["label"]) and not {"type 6", "type 7"} & set(tests["label"])


def cores(rng, n_proteins, moved=0, stronger=1):
    """Tissues differ much, and are unevenly spread over the conditions. Each patient has up to three images."""
    rows = []
    for protein in range(n_proteins):
        usual = rng.normal(0, 1.5, 4)
        for tissue, n_normal, n_cancer in (("liver", 5, 2), ("colon", 2, 6)):
            of_tissue = usual + rng.normal(0, 1, 4)
            for number in range(n_normal + n_cancer):
                is_cancer = number >= n_normal
                own = of_tissue + rng.normal(0, 0.6, 4) + [moved * is_cancer * (protein == 0), 0, 0, 0]
                for _ in range(rng.integers(1, 4)):
                    scores = np.exp(own + rng.normal(0, 0.3, 4))
                    stain = rng.uniform(0.1, 0.2) * (stronger if is_cancer and protein == 1 else 1)
                    design = f"p{protein}", f"{tissue}{number}", "cancer" if is_cancer else "normal", tissue, stain
                    rows.append((*design, *scores / scores.sum()))
    names = ["protein", "patient", "condition", "lakeloc:organ", "lakeloc:stain", *(f"score:{name}" for name in "NVMC")]
    return pd.DataFrame(rows, columns=names)


def test_few_false_findings_among_images():
    found = compare_images(cores(np.random.default_rng(0), 500), asking(sample="patient")).effects
    assert len(found) == 2000 and 0.02 < (found["p_value"] < 0.05).mean() <= 0.06


def test_the_protein_that_moves_comes_first_and_a_stronger_stain_is_named():
    found = compare_images(cores(np.random.default_rng(1), 8, moved=4, stronger=3), asking(sample="patient"))
    first = found.effects.iloc[0]
    assert (first["protein"], first["level"], first["n_samples"], first["n_reference_samples"]) == (
        "p0",
        "cancer",
        8,
        7,
    )
    assert first["fdr"] < 0.01 and "stain alone separates the conditions for p1." in found.warnings[0]
    assert organ_of("Renal cancer") == organ_of("kidney") != organ_of("stomach 2") == organ_of("stomach cancer")


@pytest.mark.parametrize(
    ("columns", "changes", "message"),
    [
        ({"condition": list("aaaaaaab")}, {}, "condition=b has only one donor"),
        ({"donor": list("12341234")}, {}, "The donor 1 is in several conditions"),
        ({"batch": list("xxxxyyyy")}, {"covariates": ["batch"]}, "batch equals condition"),
        ({"bmi": ["24,5", *"3" * 6, "31"]}, {"covariates": ["bmi"]}, "bmi holds numbers, and also '24,5'"),
        ({"age": ["n.d.", *"2345678"]}, {"covariates": ["age"]}, "age holds numbers, and also 'n.d.'"),
        ({"age": ["#DIV/0!", *"2223334"]}, {"covariates": ["age"]}, "age holds '#DIV/0!'"),
        ({"age": ["?", *"2223334"]}, {"covariates": ["age"]}, "age holds numbers, and also '?'"),
        ({"age": list("12345678")}, {"by": "age"}, "--by takes groups and not numbers"),
        ({"condition": ["ill", "Ill", "ill", *["well"] * 5]}, {}, "'ill' and 'Ill', which differ only in case"),
        ({}, {"paired_by": "donor"}, "Pairing needs a donor that is in several conditions"),
        ({"condition": list("aaaaaaaa")}, {}, "only one value"),
        ({}, {"reference": "well"}, "Give --reference one of: healthy, ill"),
        ({"site": list("abcdefga")}, {"covariates": ["site"]}, "leave nothing to tell the variation from"),
    ],
)
def test_a_design_that_cannot_answer_is_told_why(columns, changes, message):
    samples, counts = donors(np.random.default_rng(0), n=4)
    with pytest.raises(InputError, match=message):
        propeller(asking(**changes), samples.assign(**columns), counts)


@pytest.mark.parametrize(
    ("name", "values", "n_terms"),
    [
        ("batch", [1, 2, 3, 4, 5, 6], 5),
        ("seq_batch", [3, 17, 101, 230, 231, 400], 5),
        ("prep", [1, 2, 3, 4, 5, 6], 5),
        ("donor_age", [1, 2, 3, 4, 5, 6], 1),
        ("age", [34, 61, 47, 34, 61, 47], 1),
        ("prep", [f"37e71571343106c19d8{number}" for number in range(6)], 5),  # `pd.to_numeric` crashes on these
        ("rin", [6.5, 7, 8, 8.5, 9, 9.5], 1),
    ],
)
def test_numbers_are_a_trend_unless_they_number_things(name, values, n_terms):
    samples, _ = donors(np.random.default_rng(0))
    samples[name] = list(map(str, values * 2))
    assert Design.of(asking(covariates=[name]), samples, ["healthy", "ill"]).matrix.shape[1] == 2 + n_terms


@pytest.mark.parametrize(
    "levels",
    [
        ("pre", "post"),
        ("Pretreatment", "Posttreatment"),
        ("before", "after"),
        ("day 2", "day 10"),
        ("non-diabetic", "diabetic"),
        ("Healthy donor", "COVID"),
        ("normal", "non-normal"),
        ("healthy", "pre-eclampsia"),
    ],
)
def test_the_reference_is_the_condition_whose_name_says_so(levels):
    assert asking().levels(pd.DataFrame({"condition": levels[::-1]})) == list(levels)
