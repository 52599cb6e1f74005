"""The process in which `fpconform run --backend torch` calls PyTorch."""

import importlib

from fpconform import _core
from fpconform._devices import describe
from fpconform._kernel import OK, UNAVAILABLE, UNSUPPORTED, Adapter, Reply


class TorchAdapter(Adapter):
    def __init__(self) -> None:
        super().__init__(lambda problem, reply: None, [])

    def open(self, argument: str, device_index: int) -> tuple[int, Reply]:
        """It launches nothing, so a GPU that admits one process stays free until a case runs."""
        try:
            torch = importlib.import_module("torch")
        except ImportError as error:
            return UNAVAILABLE, [("reason", f"PyTorch cannot be imported: {error}")]
        from fpconform._torch import backend, routes

        if argument not in ("", *routes.NAMES):
            names = ", ".join(f"torch:{name}" for name in routes.NAMES)
            return UNSUPPORTED, [("reason", f"no route '{argument}': use torch, or one of {names}")]
        kind = "cpu" if argument == "cpu" or not (argument or torch.cuda.is_available()) else "cuda"
        count = torch.cuda.device_count() if kind == "cuda" else 1
        devices = ("devices", str(count))
        if device_index >= count:
            reason = f"there is no device {device_index}: PyTorch finds {count} of type {kind}"
            return UNAVAILABLE, [("reason", reason), devices]
        self.device = torch.device(kind, device_index)
        try:
            known = describe(self.device)
        except RuntimeError as error:
            return UNAVAILABLE, [("reason", f"PyTorch cannot use device {device_index}: {error}"), devices]
        if kind == "cuda" and not argument:
            return OK, [*(("route", name) for name in routes.routes_of(known)), devices]
        route = routes.route_named(argument or kind, known)
        if route is None:
            return UNAVAILABLE, [("reason", f"PyTorch has no route {argument} on {known.target}"), devices]
        kernels = backend.TorchKernels(self.device, known, route)
        self.kernel = kernels
        return OK, [*kernels.facts(), devices]


if __name__ == "__main__":
    _core.serve(TorchAdapter())
