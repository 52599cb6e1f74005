"""Which of PyTorch's exceptions decline a call. It raises a RuntimeError for a failed launch as well."""

import re

from fpconform._gpu_health import lacks_memory

# The libraries' answers before anything is launched. PyTorch calls each a "CUDA error".
_NO_ALGORITHM = re.compile(
    r"BLAS_STATUS_NOT_SUPPORTED"
    r"|BLAS_STATUS_(INVALID_VALUE|ARCH_MISMATCH) when calling \S*(AlgoGetHeuristic|SetAttribute)"
    r"|could not find valid hipblaslt solution|cutlass cannot implement"
)
_FAULT = re.compile(
    r"(CUDA|HIP|cuDNN)( driver| frontend)? error|_STATUS_|INTERNAL ASSERT|failed to|launch", re.IGNORECASE
)
_CHECK_OF_ARGUMENTS = re.compile(
    r"\b(must|should|expect(s|ed)?|needs?|requires?|only|(un)?support(s|ed)?|invalid|aligned|divisible"
    r"|not (implemented|available)|no available kernel|cannot be multiplied|can't process)\b",
    re.IGNORECASE,
)


def is_refusal(error: Exception) -> bool:
    """An error that is not known for a refusal is a failure."""
    message = str(error)
    if _NO_ALGORITHM.search(message):
        return True
    if lacks_memory(message) or _FAULT.search(message):
        return False
    return isinstance(error, ValueError) or _CHECK_OF_ARGUMENTS.search(message) is not None
