"""The `embed` command, and the commands that read its output."""

import io

import numpy as np
import pandas as pd
import pytest
import torch
from chronos import BaseChronosPipeline

from chronos_dist import InputError, embed, maintain
from chronos_dist.models.nn.frozen_linear import is_onednn_supported
from tests.support import BOLT, CHRONOS_2, make_job, make_sales, parse_report_table, read_output_table, run_cli


def make_patterned_sales():
    """Returns five series each of a weekly wave, a trend and intermittent sales, at five scales in two stores."""
    rng = np.random.default_rng(0)
    days = np.arange(96)
    frames = []
    for index in range(5):
        patterns = {
            "wave": 3 + 2 * np.sin(days * 2 * np.pi / 7),
            "trend": 1 + days / 10,
            "rare's": 9.0 * (rng.random(96) < 0.1),
        }
        for name, pattern in patterns.items():
            units = pattern * 3**index * rng.uniform(0.95, 1.05, 96)
            frames.append(make_sales(1, 96).assign(store=index % 2, item=f"{name}{index}", units=units))
    return pd.concat(frames)


def read_embeddings(job):
    return np.stack(read_output_table(job, "embeddings").embedding)


@pytest.mark.parametrize("family", ["t5", "bolt", "chronos-2"])
def test_embedding_is_the_normalized_mean_of_the_upstream_encoder_output(family, small_t5, tmp_path):
    model_name = {"t5": str(small_t5), "bolt": BOLT, "chronos-2": CHRONOS_2}[family]
    special_token_count = 2 if family == "chronos-2" else 1
    frame = make_sales(3, 64).iloc[20:]
    job = make_job(tmp_path, frame)
    embed(job, model={"name": model_name})
    pipeline = BaseChronosPipeline.from_pretrained(model_name)
    for (_, rows), embedding in zip(frame.groupby("item"), read_embeddings(job), strict=True):
        tokens = pipeline.embed([torch.tensor(rows.units.to_numpy(), dtype=torch.float32)])[0][0].flatten(0, -2)
        expected = tokens[:-special_token_count].mean(0)
        np.testing.assert_allclose(embedding, expected / expected.norm(), atol=1e-4)


@pytest.mark.skipif(not is_onednn_supported(torch.int8), reason="int8 requires an x86 processor")
@pytest.mark.parametrize("model_name", [BOLT, pytest.param(CHRONOS_2, marks=pytest.mark.long)])
def test_int8_embeddings_match_float32(model_name, tmp_path):
    job = make_job(tmp_path, make_sales(5, 100))
    embeddings = {}
    for precision in ("float32", "int8"):
        embed(job, model={"name": model_name, "precision": precision})
        embeddings[precision] = read_embeddings(job)
    assert (embeddings["float32"] * embeddings["int8"]).sum(axis=1).min() > 0.998


def test_similar_lists_series_with_the_same_pattern(tmp_path):
    job = make_job(tmp_path, make_patterned_sales(), keys=["store", "item"]) | {"model": {"name": BOLT}}
    output_path = job["output"]["path"]
    embed(job, origin="2024-03-01")
    assert "Embedded 15 of 15 series" in str(embed(job))
    for pattern in ("wave", "rare's"):
        result = run_cli("similar", output_path, f"item={pattern}0", "--count", 4, "--format", "csv")
        neighbors = pd.read_csv(io.StringIO(result.stdout))
        assert sorted(neighbors.item) == [f"{pattern}{index}" for index in range(1, 5)]
        assert neighbors.similarity.is_monotonic_decreasing
    for key, message in (("store=1", "several series"), ("item=x' or 1=1 --", "no series"), ("itme=1", "'item'")):
        result = run_cli("similar", output_path, key)
        assert result.returncode == 2
        assert message in result.stderr
    assert maintain(output_path, keep_days=7).expired == 1
    assert read_output_table(job, "embeddings").origin.nunique() == 1
    embed(job, name="other")
    assert "--job" in run_cli("similar", output_path, "item=wave0").stderr
    assert "wave1" in run_cli("similar", output_path, "item=wave0", "--job", "other").stdout


def test_report_lists_the_runs_of_jobs_that_have_only_embeddings(tmp_path):
    job = make_job(tmp_path, make_sales())
    embed(job, origin="2024-03-01")
    embed(job)
    embed(job, name="other")
    result = run_cli("report", job["output"]["path"])
    assert result.returncode == 0, result.stderr
    page = (tmp_path / "out/report.html").read_text()
    assert page.index("<h1>Job other</h1>") < page.index("<h1>Job default</h1>")
    assert page.count("No forecast yet") == 2
    assert parse_report_table(page, "runs-2")[["Kind", "Origin", "Status", "Series"]].to_numpy().tolist() == [
        ["embed", "2024-03-31", "published", "3"],
        ["embed", "2024-03-01", "published", "3"],
    ]


def test_embedding_depends_only_on_the_context_window(tmp_path):
    frame = make_sales(3, 100)
    embeddings = {}
    for name, rows in {"full": frame, "truncated": frame.groupby("item").tail(32)}.items():
        job = make_job(tmp_path / name, rows)
        embed(job, model={"name": BOLT, "context": 32})
        embeddings[name] = read_embeddings(job)
    np.testing.assert_allclose(embeddings["full"], embeddings["truncated"], atol=1e-6)


def test_key_named_embedding_is_rejected(tmp_path):
    job = make_job(tmp_path, make_sales().rename(columns={"item": "Embedding"}), keys=["Embedding"])
    with pytest.raises(InputError, match=r"'Embedding' is taken.*output\.rename"):
        embed(job, model={"name": BOLT})


def test_baseline_model_is_rejected(tmp_path):
    with pytest.raises(InputError, match="has no encoder"):
        embed(make_job(tmp_path, make_sales()), model={"name": "naive"})
