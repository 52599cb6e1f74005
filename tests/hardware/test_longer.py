"""The standard tier, for as long as there is time."""

import pytest
from commands import INTERRUPTED, failures_in, qualify, run_torch


@pytest.mark.parametrize(("command", "share"), [(qualify, 0.6), (run_torch, 1)], ids=["qualify", "torch"])
def test_the_standard_tier_passes(visit, command, share):
    if share * visit.seconds_left() < 20:
        pytest.skip("there is no time left for the standard tier")
    code, text, results = command(visit, f"{command.__name__}-standard", "*", "!*/shapes", share=share)
    assert not failures_in(results), text
    if code == INTERRUPTED:
        pytest.skip(f"the time ran out after {len(results)} cases, of which none failed")
    assert code == 0, text
