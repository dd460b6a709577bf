"""Random sequences of commands on one study, and pairs of them at once, checked against a plain list of cells."""

import hashlib
import random
import shutil
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import pandas as pd
import pytest

import lakeloc
from lakeloc.cells.store.labels import label_origins
from lakeloc.cells.store.records import CORRECTION
from lakeloc.lake.opening import open_lake
from lakeloc.lake.records.datasets import Dataset
from tests.killing import before_write
from tests.simulated import simulated_islets
from tests.support import stored_cells

DONORS = "abc"
CELLS_OF_A_DONOR = 4
VERBS = ("ingest", "append", "drop", "relabel", "annotate", "export", "rm", "clean")
SEEDS = range(6)


def cells_of(donor):
    return {f"{donor}{number}": None for number in range(CELLS_OF_A_DONOR)}


class State(NamedTuple):
    """The donors that a study has, and those whose first cell has ever been corrected."""

    donors: tuple = ()
    corrected: frozenset = frozenset()

    @property
    def cells(self):
        """Each cell's correction, in order."""
        cells = {cell: None for donor in self.donors for cell in cells_of(donor)}
        return cells | {f"{donor}0": "corrected" for donor in self.donors if donor in self.corrected}


@dataclass(frozen=True)
class Command:
    verb: str
    donor: str = "a"

    def expected(self, state):
        """Returns the study's state after this command has succeeded."""
        donors, corrected = state
        match self.verb:
            case "ingest":
                return State((self.donor,))
            case "append":
                return State(tuple(dict.fromkeys([*donors, self.donor])), corrected)
            case "drop":
                return State(tuple(donor for donor in donors if donor != self.donor), corrected)
            case "relabel":
                return State(donors, corrected | {self.donor})
            case "rm":
                return State()
        return state

    def must_succeed(self, state):
        """Whether the command has no reason to fail, if it runs alone."""
        has_donor = self.donor in state.donors
        reasons = {
            "append": not has_donor,
            "drop": has_donor and len(state.donors) > 1,
            "relabel": has_donor,
            "annotate": bool(state.donors),
            "export": False,
            "rm": bool(state.donors),
        }
        return reasons.get(self.verb, True)


class Study:
    """A lake with the dataset `study`, and the files that it is made from."""

    def __init__(self, root, inputs, model):
        self.root = str(root)
        self.inputs = inputs
        self.model = model

    def run(self, command):
        """Runs a command, and tells whether it succeeded. It may fail only with one of lakeloc's own messages."""
        lake = {"lake": self.root}
        file = self.inputs / f"{command.donor}.h5ad"
        calls = {
            "ingest": lambda: lakeloc.ingest(file, name="study", fresh=True, **lake),
            "append": lambda: lakeloc.ingest(file, name="study", append=True, **lake),
            "drop": lambda: lakeloc.ingest(name="study", drop=f"donor={command.donor}", **lake),
            "relabel": lambda: lakeloc.relabel("study", file.with_suffix(".csv"), **lake),
            "annotate": lambda: lakeloc.annotate("study", model=self.model, **lake),
            "export": lambda: lakeloc.export("study", model=self.model, to=f"{self.root}.csv", **lake),
            "rm": lambda: lakeloc.rm("study", **lake),
            "clean": lambda: lakeloc.clean(**lake),
        }
        try:
            calls[command.verb]()
        except lakeloc.LakelocError:
            return False
        return True

    def cells(self, reference="study"):
        """Reads every stored cell, with its correction."""
        lake = open_lake(self.root)
        if "study@" not in lakeloc.ls(lake=self.root).to_csv():
            return {}
        dataset = Dataset.open(lake, reference)
        names = [name for part in stored_cells(dataset, each=True) for name in part.obs_names]
        parts = dataset.manifest.parts
        corrections = [label for part in parts for label in label_origins(lake, part)[CORRECTION].to_pylist()]
        assert len(set(names)) == len(names)
        return dict(zip(names, corrections, strict=True))

    def check_results(self):
        """Checks that nothing is damaged, and that any predictions are those of one whole version."""
        assert lakeloc.verify(lake=self.root) == []
        rows = lakeloc.read_table("cell_predictions", lake=self.root).sort_values("row")
        if len(rows):
            (version,) = set(rows["dataset_version"])
            cells = self.cells(f"study@v{version}")
            assert list(rows["cell_id"]) == list(cells)
            assert list(rows["is_corrected"]) == [label is not None for label in cells.values()]


def checksums(folder):
    return {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in folder.iterdir()}


@pytest.fixture
def study(exported, tmp_path):
    inputs = tmp_path / "inputs"
    inputs.mkdir()
    for seed, donor in enumerate(DONORS):
        adata = simulated_islets(CELLS_OF_A_DONOR, seed)
        adata.obs = pd.DataFrame({"donor": donor}, index=list(cells_of(donor)))
        adata.write_h5ad(inputs / f"{donor}.h5ad")
        (inputs / f"{donor}.csv").write_text(f"cell,new_label\n{donor}0,corrected\n")
    before = checksums(inputs)
    yield Study(tmp_path / "lake", inputs, exported)
    assert checksums(inputs) == before


def run_in_turn(study, commands):
    """Runs commands one after another, and returns the state that the study should then have."""
    state = State()
    for number, command in enumerate(commands):
        if study.run(command):
            state = command.expected(state)
        else:
            assert not command.must_succeed(state), commands[: number + 1]
        assert list(study.cells().items()) == list(state.cells.items()), commands[: number + 1]
    study.check_results()
    return state


def possible_outcomes(state, succeeded):
    """Lists what the study may hold after the commands that succeeded, in either order."""
    outcomes = []
    for order in (succeeded, succeeded[::-1]):
        outcome = state
        for command in order:
            outcome = command.expected(outcome)
        outcomes.append(outcome.cells)
    return outcomes


def interleave(study, state, outer, inner):
    """Runs `inner` before each write of `outer` in turn, always from the lake as it is now."""
    start = f"{study.root}-start"
    shutil.copytree(study.root, start)
    for n_writes in count():
        shutil.rmtree(study.root)
        shutil.copytree(start, study.root)
        inner_results = []
        with before_write(n_writes, study.root, lambda results=inner_results: results.append(study.run(inner))):
            outer_succeeded = study.run(outer)
        if not inner_results:
            return
        succeeded = [command for command, is_done in ((inner, inner_results[0]), (outer, outer_succeeded)) if is_done]
        assert study.cells() in possible_outcomes(state, succeeded), (n_writes, outer, inner, succeeded)
        study.check_results()


def random_command(rng, verbs=VERBS):
    return Command(rng.choice(verbs), rng.choice(DONORS))


@pytest.mark.parametrize("seed", SEEDS)
def test_each_command_of_a_random_sequence_takes_effect_or_fails(study, seed):
    rng = random.Random(seed)
    commands = [random_command(rng, (*VERBS, "append", "append", "relabel")) for _ in range(20)]
    state = run_in_turn(study, [*commands, Command("append", "a"), Command("append", "b"), Command("annotate")])
    interleave(study, state, random_command(rng, VERBS[:5]), random_command(rng))


@pytest.mark.parametrize(
    ("before", "outer", "inner"),
    [
        ("ingest a, rm", "append a", "append b"),
        ("ingest a, annotate", "relabel a", "append b"),
        ("ingest a", "append b", "relabel a"),
        ("ingest a", "append b", "rm"),
        ("ingest a, annotate", "rm", "append b"),
        ("ingest a", "annotate", "rm"),
        ("ingest a, append b", "drop a", "append c"),
    ],
)
def test_two_commands_at_once_lose_nothing(study, before, outer, inner):
    state = run_in_turn(study, [Command(*text.split()) for text in before.split(",")])
    interleave(study, state, Command(*outer.split()), Command(*inner.split()))
