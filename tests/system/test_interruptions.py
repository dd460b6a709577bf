"""Training that is interrupted, and run again."""

import signal
from pathlib import Path

import pytest
import torch

from lakeloc.lake.models.stored import StoredModel
from tests.checkpoints import checkpoint_past
from tests.support import finished, wait_until

pytestmark = pytest.mark.faults


@pytest.mark.parametrize(
    ("interruption", "engine"), [pytest.param(signal.SIGINT, "ray", marks=pytest.mark.ray), (signal.SIGTERM, "local")]
)
def test_training_stops_cleanly_and_resumes_from_its_checkpoint(cli, pancreas, interruption, engine):
    reference = Path(pancreas.root).with_name("reference.h5ad")
    train = "train", reference, "--model=m", "--set=settings.steps=300", "--set=settings.checkpoint_seconds=0.5"
    job = cli.start(*train, "--engine", engine)
    wait_until(lambda: checkpoint_past(cli, 50))
    job.send_signal(interruption)
    err = finished(job, status=130).err
    assert "Interrupted" in err and "Traceback" not in err and cli.lake.files("models") == []
    # Marks that do no harm, and that a training from the start would not have.
    saved = checkpoint_past(cli, 50)
    saved["weights"]["centre"] *= 2
    saved["position"]["curves"][0]["value"] = 123.0
    torch.save(saved, cli.lake.url(next(path for path in cli.lake.files("work") if path.endswith("checkpoint.pt"))))
    assert "Resuming from the checkpoint" in cli(*train).err and cli.metric("accuracy", "test") > 0.95
    losses = cli.table("curves").query("split == 'train'")
    assert losses["step"].tolist() == list(range(30, 301, 30)) and losses["value"].iloc[0] == 123
    assert torch.equal(StoredModel.open(cli.lake, "m").weights()["centre"], saved["weights"]["centre"])
