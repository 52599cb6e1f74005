"""Right outputs on structured data raise no false alarm on real matrix units."""

from functools import partial
from itertools import takewhile

import pytest
import torch
from library_trials import LIBRARY_TRIALS
from structured import Search


@pytest.mark.filterwarnings("ignore::fpconform.WeakVerdictWarning")
@pytest.mark.parametrize("trial", LIBRARY_TRIALS)
def test_no_false_alarm(device, visit, pytestconfig, record_property, trial):
    time_for_others = 0.75 * visit.seconds_left()
    seeds = takewhile(
        lambda _: visit.seconds_left() > time_for_others, range(pytestconfig.getoption("trials"))
    )
    search = Search().run(partial(trial, device), seeds)
    record_property("verdicts", search.counts)
    for number, (_, arguments) in enumerate(search.false_alarms[:8]):
        torch.save(arguments, visit.folder / f"false-alarm-{trial.__name__}-{number}.pt")
    assert not search.false_alarms, search.text()
    assert search.counts["pass"] > 0
