"""Fitting one split of an atlas's second stage, on cells that are simulated from several studies' mean profiles."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from lakeloc.cells.model.in_numpy import softmax
from lakeloc.cells.model.second_stage import split_logits
from lakeloc.cells.model.settings import INPUT_LENGTH, TINY
from lakeloc.cells.training.profiles import round_robin_genes

LOG_SCALE = 2e4
STUDY_PENALTY = 0.2
TYPE_PENALTY = 0.1
ROUNDS_OF_FILLING = 12
VARIANCE_FLOOR = 0.05
GENES_OF_AN_OUTCOME = 200
MOST_GENES = 1200
CELLS_OF_AN_OUTCOME = 500
FEWEST_CELLS = 2500
MOST_CELLS = 10_000
DEPTHS = (150, 6000)
MOST_AMBIENT = 0.2
JITTER = (0.4, 1.0)
PANEL_SHARE = 0.3
SMALLEST_PANEL = 0.05
LOWEST_PEAK = 2e-5
INVERSE_PENALTY = 0.01
CURATED_BONUS = 0.5
FOLDS = 2
EFFORT_OF_A_TRIAL = 0.4
CELLS_OF_A_TRIAL = 20
TEMPERATURES = np.geomspace(0.4, 1.3, 12)
"""A trial has half the studies, and so errs more than the split will."""
TRUST_IN_NO_CHANGE = 0.5
"""The penalty on a temperature's squared logarithm, so that a few held-out profiles move it little."""


@dataclass(frozen=True)
class Family:
    """The profiles under one broad type, as logarithms from which each study's own bias has been taken."""

    rows: pd.DataFrame
    """Each profile's study, path of terms and outcome."""
    logs: np.ndarray
    biases: np.ndarray
    """Studies × genes."""
    is_measured: np.ndarray

    @classmethod
    def of(cls, rows, values, usual_shares):
        """Explains each profile's departure from the first stage's as that of its study, and those of its terms.

        A study's bias thus comes from all its types, and a gene that it lacks is filled in from the other studies.
        """
        is_measured = ~np.isnan(values)
        scales = (usual_shares * is_measured).sum(1, keepdims=True)
        usual = np.log1p(LOG_SCALE * usual_shares)
        departures = np.log1p(LOG_SCALE * scales * np.nan_to_num(values)) - usual

        of_studies = pd.get_dummies(rows["study"]).to_numpy(np.float32)
        of_terms = rows["path"].str.join("|").str.get_dummies().to_numpy(np.float32)
        design = np.hstack([of_studies, of_terms])
        penalties = np.repeat([STUDY_PENALTY, TYPE_PENALTY], [of_studies.shape[1], of_terms.shape[1]])
        solver = np.linalg.solve(design.T @ design + np.diag(penalties), design.T).astype(np.float32)
        departures *= is_measured
        for _ in range(ROUNDS_OF_FILLING):
            effects = solver @ departures
            departures = np.where(is_measured, departures, of_terms @ effects[of_studies.shape[1] :])
        biases = effects[: of_studies.shape[1]]
        return cls(rows, (usual + departures - is_measured * (of_studies @ biases)).clip(0), biases, is_measured)

    @cached_property
    def outcomes(self):
        return sorted(set(self.rows["outcome"]))

    @cached_property
    def members(self):
        """Outcomes × profiles: each one's weight. A study counts little more for having many profiles."""
        n_alike = self.rows.groupby(["study", "outcome"])["path"].transform("size").to_numpy()
        members = pd.get_dummies(self.rows["outcome"]).to_numpy().T / np.sqrt(n_alike)
        return members / members.sum(1, keepdims=True)

    @cached_property
    def marker_scores(self):
        """Outcomes × genes: how far a gene stands above the other outcomes, against its spread within each."""
        means = self.members @ self.logs
        spread = np.sqrt((self.members @ self.logs**2 - means**2).mean(0) + VARIANCE_FLOOR)
        others = (means.sum(0) - means) / (len(means) - 1)
        n_measured = (self.members > 0).astype(np.float32) @ self.is_measured
        return (means - others) / spread * (n_measured + 0.5) / (n_measured + 1.5)

    def markers(self, is_preferred):
        """Returns the positions of the genes to read. A curated marker is preferred, if the profiles bear it out."""
        scores = self.marker_scores * (1 + CURATED_BONUS * is_preferred.loc[self.outcomes].to_numpy())
        return np.sort(round_robin_genes(scores)[: min(MOST_GENES, GENES_OF_AN_OUTCOME * len(scores))])


def simulate(shares, biases, ambient, rng):
    """Returns a cell's counts for each row of shares, as another study might have them, and the genes it measured."""

    def per_cell(low=0, high=1):
        return rng.uniform(low, high, (len(shares), 1)).astype(np.float32)

    def rows_of(table):
        return table[rng.integers(len(table), size=len(shares))]

    rates = shares + per_cell(0, MOST_AMBIENT) * rows_of(ambient)
    logs = per_cell(*JITTER) * rng.standard_normal(shares.shape, np.float32) + per_cell() * rows_of(biases)
    panel_sizes = np.where(per_cell() < PANEL_SHARE, SMALLEST_PANEL ** per_cell(), 1)
    measured = rng.random(shares.shape, np.float32) < panel_sizes
    depths = np.exp(per_cell(*np.log(DEPTHS))) / np.sqrt(panel_sizes)
    return rng.poisson(depths * rates * np.exp(logs) * measured).astype(np.float32), measured


def unit_rows(matrix):
    return matrix / np.linalg.norm(matrix, axis=1, keepdims=True).clip(TINY)


def fit_weights(family, genes, ambient, rng, effort=1):
    """Returns the weights of a logistic regression on simulated cells, of which each outcome has as many."""
    members = family.members
    shares = np.expm1(family.logs[:, genes]) / LOG_SCALE
    means = members @ shares
    gene_weights = (means.max(0) + LOWEST_PEAK) ** -0.25
    gene_weights /= gene_weights.mean()
    centre = np.sqrt(means).mean(0) * gene_weights

    n_cells = int(effort * np.clip(CELLS_OF_AN_OUTCOME, FEWEST_CELLS / len(members), MOST_CELLS / len(members)))
    rows = np.concatenate([rng.choice(len(shares), n_cells, p=chances) for chances in members])
    # Half of the ambient RNA is the siblings' own, as the insulin in an alpha cell is.
    soup = np.vstack([ambient[:, genes], means[rng.integers(len(means), size=len(ambient))]]).astype(np.float32)
    counts, measured = simulate(shares[rows], family.biases[:, genes], soup, rng)
    roots = np.sqrt(counts) * gene_weights
    common = unit_rows(centre * measured)
    inputs = INPUT_LENGTH * unit_rows(roots - (roots * common).sum(1, keepdims=True) * common)

    regression = LogisticRegression(C=INVERSE_PENALTY / effort, tol=1e-3, max_iter=200)
    regression.fit(inputs.astype(np.float32), np.repeat(np.arange(len(members)), n_cells))
    weight = regression.coef_
    bias = regression.intercept_
    if len(members) == 2:  # the regression then has the second outcome's row alone
        weight = np.vstack([0 * weight, weight])
        bias = np.append(0, bias)
    weights = {"linear.weight": weight, "linear.bias": bias, "centre": centre, "gene_weights": gene_weights}
    return {name: array.astype(np.float32) for name, array in weights.items()}


def held_out_errors(rows, values, usual_shares, is_preferred, ambient, rng):
    """Yields, for each profile whose study a trial can do without, the squared error at each temperature."""
    studies = rows["study"].value_counts().index
    folds = rows["study"].map({study: rank % FOLDS for rank, study in enumerate(studies)}).to_numpy()
    for fold in range(FOLDS):
        is_learned = folds != fold
        outcomes = sorted(set(rows["outcome"][is_learned]))
        tested = np.flatnonzero(~is_learned & rows["outcome"].isin(outcomes) & rows["is_tested"])
        if len(outcomes) < 2 or not len(tested):
            continue
        family = Family.of(rows[is_learned], values[is_learned], usual_shares[is_learned])
        genes = family.markers(is_preferred)
        weights = fit_weights(family, genes, ambient, rng, EFFORT_OF_A_TRIAL)
        for row in tested:
            is_measured = ~np.isnan(values[row])
            rates = usual_shares[row, is_measured].sum() * np.nan_to_num(values[row, genes])
            counts = rng.poisson(np.geomspace(*DEPTHS, CELLS_OF_A_TRIAL)[:, None] * rates).astype(np.float32)
            logits = split_logits(weights, sparse.csr_matrix(counts), is_measured[genes])
            is_true = np.equal(outcomes, rows["outcome"].iloc[row])
            yield [((softmax(logits / temperature) - is_true) ** 2).sum(1).mean() for temperature in TEMPERATURES]


def fit_split(rows, values, usual_shares, is_preferred, ambient):
    """Returns a split's profiles and its row of the table. It is as sure as trials on other studies allow."""
    rng = np.random.default_rng(0)
    family = Family.of(rows, values, usual_shares)
    genes = family.markers(is_preferred)
    weights = fit_weights(family, genes, ambient, rng)

    errors = TRUST_IN_NO_CHANGE * np.log(TEMPERATURES) ** 2
    errors += sum(map(np.array, held_out_errors(rows, values, usual_shares, is_preferred, ambient, rng)))
    for name in ("linear.weight", "linear.bias"):
        weights[name] /= TEMPERATURES[errors.argmin()]
    split = {"outcomes": family.outcomes, "genes": genes.astype(np.int32)}
    return family, split | {name: array.ravel() for name, array in weights.items()}
