"""Runs that a released version wrote must open, whole, in every later one. Never rewrite them."""

import json
import shutil
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import tfvalue

STORED = Path(__file__).parent / "stored_runs"
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_a_stored_run_acts_as_it_did_and_trains_on(name, tmp_path):
    expected = EXPECTED[name]
    trainer = tfvalue.load(shutil.copytree(STORED / name, tmp_path / "run"), progress=False)
    method = getattr(trainer, expected["method"])
    assert_allclose(method(expected["observation"]), expected["before"], atol=1e-5)

    trainer.train(20)
    assert_allclose(method(expected["observation"]), expected["after_20_steps"], atol=1e-3)


def test_an_option_newer_than_the_run_may_be_repeated_but_not_changed(tmp_path):
    folder = shutil.copytree(STORED / next(iter(EXPECTED)), tmp_path / "run")
    assert tfvalue.load(folder, recency=1).options.recency == 1
    with pytest.raises(tfvalue.errors.UsageError, match="recency cannot change"):
        tfvalue.load(folder, recency=2)
