"""Finds the module in which finite values became NaN."""

import threading
from typing import Any

from fpconform._audit.auditor import is_being_captured
from fpconform._audit.findings import NAN, Finding
from fpconform._audit.modules import Frame
from fpconform._audit.sites import FORWARD, Ledger, Place
from fpconform._audit.values import has_nan, is_finite, plain


def _overflows(tensor: Any) -> bool:
    """Minus infinity does not count, since masks rightly hold it."""
    return not is_finite(tensor) and bool(plain(tensor).float().isposinf().any())


class NanSearch(threading.local):
    """Each thread follows its own pass through the model."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._is_settled = False
        self._overflow = ""  # the first module of this pass whose output was infinite

    def begin(self, frame: Frame, inputs: list[Any]) -> None:
        self._overflow = ""
        self._is_settled = is_being_captured(inputs) or any(
            has_nan(each) or _overflows(each) for each in inputs
        )
        warning = f"the input of {frame.known.name} is not finite"
        if self._is_settled and not is_being_captured(inputs) and warning not in self._ledger.warnings:
            self._ledger.warnings.append(warning)

    def leave(self, frame: Frame, parent: Frame | None, inputs: list[Any], results: list[Any]) -> None:
        if self._is_settled or all(map(is_finite, results)):
            return
        name, is_from_finite = (
            frame.known.name,
            all(map(is_finite, inputs[:1])) and not any(map(has_nan, inputs)),
        )
        if not any(map(has_nan, results)):
            if is_from_finite and (frame.is_linear or any(map(_overflows, results))):
                self._overflow = self._overflow or name
            return
        self._is_settled = True
        text = "Its inputs are finite, and its output holds NaN."
        if self._overflow:
            name, text = (
                self._overflow,
                f"Its inputs are finite and its output is not, which became NaN in {name}.",
            )
        elif parent and not is_from_finite:
            name, text = parent.known.name, f"Its inputs are finite, and what it hands to {name} is not."
        self._ledger.add(self._ledger.site(Place(name, FORWARD, False, NAN)), Finding("fail", text, NAN))
