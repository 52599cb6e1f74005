"""The process in which `fpconform run --backend torch` calls PyTorch."""

import importlib

from fpconform import _core
from fpconform._kernel import OK, UNAVAILABLE, UNSUPPORTED, Adapter, Reply


class TorchAdapter(Adapter):
    def __init__(self) -> None:
        super().__init__(lambda problem, reply: None, [])

    def open(self, argument: str, device_index: int) -> tuple[int, Reply]:
        if argument not in ("", "cpu", "cuda"):
            return UNSUPPORTED, [
                (
                    "reason",
                    f"no device '{argument}': use torch, torch:cpu, or torch:cuda, which serves ROCm too",
                )
            ]
        try:
            torch = importlib.import_module("torch")
        except ImportError as error:
            return UNAVAILABLE, [("reason", f"PyTorch cannot be imported: {error}")]
        kind = argument or ("cuda" if torch.cuda.is_available() else "cpu")
        count = torch.cuda.device_count() if kind == "cuda" else 1
        devices = ("devices", str(count))
        if device_index >= count:
            reason = f"there is no device {device_index}: PyTorch finds {count} of type {kind}"
            return UNAVAILABLE, [("reason", reason), devices]
        self.device = torch.device(kind, device_index)
        kernels = importlib.import_module("fpconform._torch_backend").TorchKernels(self.device)
        self.kernel = kernels
        return OK, [*kernels.facts(), devices]


if __name__ == "__main__":
    _core.serve(TorchAdapter())
