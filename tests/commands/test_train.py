"""The `train` command on a real Ray Train, with the registry and the promotion gate."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from safetensors.numpy import load_file

from chronos_dist import InputError, backtest, embed, forecast, train
from chronos_dist.cli import main
from chronos_dist.engines.ray_cluster import connect_to_ray
from tests.operations.support import kill_process_tree, wait_until, write_job_file
from tests.support import ROOT, TINY_T5_TRAINING, make_job, make_launch_catalog, make_sales, read_output_table

TINY_LAT_PFN = {"size": "lat-pfn-small", "width": 24, "hidden": 48, "layers": 1, "context": 8, "examples": 6}
NEGLIGIBLE_TRAINING = {"steps": 1, "learning_rate": 1e-6}


def make_training_job(directory, frame=None, **train_settings):
    if frame is None:
        frame = make_sales(item_count=20, periods=120)
    return make_job(directory, frame) | {
        "model": {"context": 28},
        "engine": {"actors": 2},
        "train": {**TINY_T5_TRAINING, "validate_every": 40, **train_settings},
    }


def load_registered_weights(job):
    return [load_file(path) for path in Path(job["output"]["path"]).glob("models/files/*/model.safetensors")]


def read_promoted_versions(job):
    """Returns the versions that the `production` alias has been set to, oldest first."""
    registry_path = Path(job["output"]["path"]) / "models"
    if not (registry_path / "aliases").exists():
        return []
    return (
        read_output_table(registry_path, "aliases").query("action == 'promote'").sort_values("event").version.tolist()
    )


class TestOnSharedCluster:
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def cluster(cls):
        with connect_to_ray():
            yield

    def test_only_a_better_t5_is_promoted_and_the_alias_resolves_by_origin(self, tmp_path):
        job = make_training_job(tmp_path)
        output_path = job["output"]["path"]
        interrupt_handler = signal.getsignal(signal.SIGINT)
        winner = train(job, origin="2024-03-17").trained
        assert signal.getsignal(signal.SIGINT) is interrupt_handler
        assert (winner["promoted"], winner["incumbent"]) == (True, "seasonal-naive")
        assert list(Path(output_path).glob("tensorboard/*/events.out.tfevents.*"))
        loser = train(job, train=NEGLIGIBLE_TRAINING, engine={"actors": 1}).trained
        assert (loser["promoted"], loser["incumbent"]) == (False, "registry:shop@1")
        assert read_promoted_versions(job) == [1]

        serving_job = job | {"model": {"name": "registry:shop"}, "engine": {"kind": "local"}}
        assert main(["models", "promote", output_path, "shop", "2"]) == 0
        assert forecast(serving_job).model == "registry:shop@2"
        assert forecast(serving_job, origin="2024-03-20").model == "registry:shop@1"
        with pytest.raises(InputError, match="no promoted version of 'shop' whose data end by 2024-03-16"):
            forecast(serving_job, origin="2024-03-16")
        assert main(["models", "rollback", output_path, "shop"]) == 0
        assert main(["models", "rollback", output_path, "shop"]) == 2
        forecast(serving_job)
        assert set(read_output_table(job).model) == {"registry:shop@1"}

        summary = backtest(serving_job, backtest={"windows": 5})
        assert "dropped 2 windows that overlap the training data" in str(summary)
        with pytest.raises(InputError, match="trained on data up to 2024-03-24"):
            backtest(serving_job, origin="2024-03-30", model={"name": "registry:shop@2"})

    @pytest.mark.long
    def test_only_a_better_lat_pfn_is_promoted_and_it_forecasts_new_items(self, tmp_path):
        frame = pd.concat([make_launch_catalog(), make_sales(1, 3).assign(dept="toys", units=30.0)])
        job = make_job(tmp_path, frame, gaps="zero", static=["dept"])
        job |= {"model": {"name": "naive"}, "train": {"name": "lat", "scratch": TINY_LAT_PFN}}

        # A network with its initial weights is worse than analogs alone.
        loser = train(job, engine={"actors": 1}, train=NEGLIGIBLE_TRAINING).trained
        assert (loser["version"], loser["promoted"], loser["incumbent"]) == (1, False, "analogs")
        assert read_promoted_versions(job) == []

        # With that network as the incumbent, a trained one is better.
        assert main(["models", "promote", job["output"]["path"], "lat", "1"]) == 0
        winner = train(job, engine={"actors": 2}, train={"steps": 150}).trained
        assert (winner["version"], winner["promoted"], winner["incumbent"]) == (2, True, "analogs + registry:lat@1")
        assert read_promoted_versions(job) == [1, 2]

        job |= {"engine": {"kind": "ray"}, "new_items": {"method": "lat-pfn", "model": "registry:lat"}}
        forecast(job)
        rows = read_output_table(job).query("item == 'i0'")
        assert set(rows.model) == {"registry:lat@2 + negative-binomial"}
        assert 15 < rows["mean"].mean() < 45

        local_job = job | {"engine": {"kind": "local"}, "model": {"name": "registry:lat@2"}}
        assert embed(local_job).series_forecast == 43
        with pytest.raises(InputError, match=r"Name it in a job's new_items\.model"):
            forecast(local_job)

    @pytest.mark.long
    def test_sales_in_and_after_the_gate_window_do_not_affect_the_weights(self, tmp_path):
        frame = make_sales(item_count=20, periods=120)
        weights = {}
        for factor in (1, 9):
            units = frame.units.where(frame.date <= "2024-03-17", frame.units * factor)
            job = make_training_job(tmp_path / str(factor), frame.assign(units=units))
            train(job, origin="2024-03-24", engine={"actors": 1})
            [weights[factor]] = load_registered_weights(job)
        np.testing.assert_equal(weights[1], weights[9])

    @pytest.mark.long
    def test_diverged_training_registers_no_model(self, tmp_path):
        job = make_training_job(tmp_path, learning_rate=1e4)
        with pytest.raises(InputError, match=r"diverged.*Lower train\.learning_rate"):
            train(job)
        assert not load_registered_weights(job)


@pytest.mark.long
@pytest.mark.parametrize("killed_process", ["worker", "driver"])
def test_training_resumes_from_a_checkpoint_after_sigkill(killed_process, tmp_path):
    job = make_training_job(tmp_path, steps=700, validate_every=100)
    command = [sys.executable, ROOT / "jobs/train.py", write_job_file(tmp_path, job)]
    driver = psutil.Popen(command, stdout=subprocess.PIPE, text=True)
    # Ray Train registers a checkpoint shortly after it is reported, so wait for the third one.
    wait_until(
        lambda: any('"step": 300' in path.read_text() for path in tmp_path.glob("out/_training/*/progress.json"))
    )
    if killed_process == "worker":
        children = driver.children(recursive=True)
        worker = next(child for child in children if "RayTrainWorker" in " ".join(child.cmdline()))
        worker.send_signal(signal.SIGKILL)
    else:
        kill_process_tree(driver)
        driver.communicate()
        driver = psutil.Popen(command, stdout=subprocess.PIPE, text=True)
    output, _ = driver.communicate(timeout=300)
    assert "resumed from step" in output
    assert "ran 700 steps" in output
    lineage = json.loads(read_output_table(tmp_path / "out/models", "versions").lineage.item())
    assert lineage["best_step"] > 0


def test_first_training_of_a_registry_model_requires_train_base(tmp_path):
    with pytest.raises(InputError, match=r"no version to start from yet\. Set train\.base"):
        train(make_job(tmp_path, make_sales()), model={"name": "registry:default"})
