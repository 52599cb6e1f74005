"""The operations' descriptions, from which the meaning of each argument follows."""

from collections.abc import Collection
from typing import NamedTuple

from fpconform import _core


class TensorRole(NamedTuple):
    name: str
    is_operand: bool
    holds_draws: bool
    is_feature: bool
    aliases: list[str]
    is_optional_output: bool  # a kernel that does not give it is still a kernel of this operation


class AttributeRole(NamedTuple):
    name: str
    is_block: bool
    neutral: str  # if there is one, a kernel without this parameter gets only cases with this value
    is_count: bool


class Operation(NamedTuple):
    names: list[str]  # its own first
    uses_accumulator: bool
    tensors: list[TensorRole]
    attributes: list[AttributeRole]


OPERATIONS = [
    Operation(
        [name, *aliases],
        sums,
        [TensorRole(*each) for each in tensors],
        [AttributeRole(*each) for each in attributes],
    )
    for name, aliases, sums, tensors, attributes in _core.describe_operations()
]
OPERATION_NAMED = {operation.names[0]: operation for operation in OPERATIONS}
TENSORS = {role.name: role for operation in OPERATIONS for role in operation.tensors}
ATTRIBUTES = {role.name: role for operation in OPERATIONS for role in operation.attributes}
FEATURES = sorted({role.name for operation in OPERATIONS for role in operation.tensors if role.is_feature})


def uses_accumulator(op: str | None, given: Collection[str]) -> bool:
    """Whether a call with these tensors adds up products."""
    return any(
        operation.uses_accumulator
        and (op is None or op.strip().lower().replace("_", "-") in operation.names)
        and all(role.name in given for role in operation.tensors if role.is_operand)
        for operation in OPERATIONS
    )
