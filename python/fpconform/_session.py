"""What a test runner sets for all calls, and hears of them."""

from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass
class Session:
    tier: str = "standard"
    seed: int = 1
    # Each gets the JSON report of every call that judged something.
    listeners: list[Callable[[str], None]] = field(default_factory=list)

    def tell(self, json: str) -> None:
        for listener in self.listeners:
            listener(json)


SESSION = Session()
