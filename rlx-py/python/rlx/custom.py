"""Ops that are written as Python functions."""

import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlx.errors import ModelError
from rlx.records import TensorType

_KINDS: dict[object, str] = {int: "int", float: "float", str: "str", list[int]: "ints", list[float]: "floats"}


@dataclass(frozen=True, eq=False)
class CustomOp:
    """An op for `rlx.load(..., ops=[op])`. An ONNX node of domain `d` and type `T` is the op `d.T`.

    Each of its functions also gets the attributes, by keyword. They must be pure: RLX may call one on
    any thread, more than once, or not at all if its results are not needed.
    """

    name: str
    function: Callable[..., Any]
    """Takes a NumPy array for each operand. Gives the result, or a tuple of several."""
    _: KW_ONLY
    shapes: Callable[..., Any] | None = None
    """Takes a `TensorType` for each operand. Gives `(shape, dtype)`, or a list of those for several
    results. By default there is one result, of the first operand's type."""
    gradient: Callable[..., Any] | None = None
    """Takes three tuples: the operands, the results and their cotangents. Gives the gradient of the one
    operand, or a tuple with one for each. `None` stands for zeros."""
    attributes: Mapping[str, Any] = field(default_factory=dict)
    """For each name a default, or a type if it is required: int, float, str, list[int] or list[float]."""

    def __post_init__(self) -> None:
        optional = [part for part in (self.shapes, self.gradient) if part is not None]
        if not isinstance(self.name, str) or not all(map(callable, [self.function, *optional])):
            raise TypeError("expected a name, and functions as `function`, `shapes` and `gradient`")
        list(self._declared())

    def _declared(self) -> Iterator[tuple[str, str, Any]]:
        """The name, the kind and any default of each attribute."""
        for name, value in self.attributes.items():
            if isinstance(value, list | tuple):
                yield name, "ints" if all(isinstance(item, int) for item in value) else "floats", value
            elif type(value) in _KINDS:
                yield name, _KINDS[type(value)], value
            elif callable(value) and value in _KINDS:
                yield name, _KINDS[value], None
            else:
                raise TypeError(
                    f"attribute {name!r}: expected int, float, str, list[int], list[float] "
                    f"or a value of one of those, found {value!r}"
                )

    def _result_types(self, operands: list[Any], attributes: dict[str, Any]) -> list[tuple[Any, Any]]:
        if self.shapes is None:
            return operands[:1]
        types = self.shapes(*map(TensorType._make, operands), **attributes)
        is_one = isinstance(types, tuple) and len(types) == 2 and not isinstance(types[1], tuple)
        try:
            pairs = [types] if is_one else types
            return [(tuple(map(operator.index, shape)), np.dtype(dtype)) for shape, dtype in pairs]
        except (TypeError, ValueError) as error:
            raise ModelError(
                f'custom op "{self.name}": expected `(shape, dtype)` or a list of those from `shapes`, '
                f"found {types!r}"
            ) from error

    def _results(self, operands: list[NDArray[Any]], attributes: dict[str, Any]) -> tuple[Any, ...]:
        return _several(self.function(*operands, **attributes))

    def _gradients(self, arrays: list[NDArray[Any]], attributes: dict[str, Any]) -> list[Any]:
        """The gradients of the float operands, from the operands, the results and their cotangents."""
        assert self.gradient is not None
        count = attributes.pop("_operands")
        middle = (count + len(arrays)) // 2
        operands, results, cotangents = arrays[:count], arrays[count:middle], arrays[middle:]
        given = _several(self.gradient(tuple(operands), tuple(results), tuple(cotangents), **attributes))
        if len(given) != count:
            raise ModelError(f'custom op "{self.name}": expected {count} gradients, found {len(given)}')
        return [
            np.zeros_like(operand) if gradient is None else gradient
            for operand, gradient in zip(operands, given, strict=True)
            if operand.dtype.kind not in "biu"
        ]


def _several(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)
