"""Builds an ONNX graph from formulas, which read as those of NumPy do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partialmethod
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from daskelm.engine.settings import format_size
from daskelm.errors import InputError

_OPSETS = {"": 20, "ai.onnx.ml": 2}
_IR_VERSION = 9  # the oldest that has those
_MAX_BYTES = 2**31 - 2**24  # of the constants; a protocol buffer holds 2 GiB
_STRIP_ROWS = 256  # that `by_strips` works on at a time

ROWS = "rows"  # the name of every input's and output's first dimension


class Port(NamedTuple):
    """An input or an output of the graph."""

    name: str
    dtype: np.dtype  # that of objects for strings
    row_shape: tuple[int, ...]
    description: str

    def describe(self) -> dict[str, Any]:
        """Return the port as plain values."""
        return {
            "type": "string" if self.dtype.hasobject else self.dtype.name,
            "shape": [ROWS, *self.row_shape],
            "description": self.description,
        }

    def to_onnx(self) -> onnx.ValueInfoProto:
        shape: list[str | int] = [ROWS, *self.row_shape]
        return helper.make_tensor_value_info(self.name, _code(self.dtype), shape, self.description)


@dataclass(frozen=True)
class Tensor:
    """A value in a graph. Arithmetic on it adds nodes, and makes constants of arrays."""

    graph: "Graph"
    name: str

    __array_ufunc__ = None  # so that an array on the left defers to the methods below

    def apply(self, operator: str, *others: Any, **attributes: Any) -> "Tensor":
        """Return the result of an operator whose first input is this."""
        return self.graph.add_node(operator, self, *others, **attributes)

    def _apply_reflected(self, operator: str, other: Any) -> "Tensor":
        return self.graph.add_node(operator, other, self)

    __add__ = __radd__ = partialmethod(apply, "Add")
    __mul__ = __rmul__ = partialmethod(apply, "Mul")
    __sub__ = partialmethod(apply, "Sub")
    __rsub__ = partialmethod(_apply_reflected, "Sub")
    __truediv__ = partialmethod(apply, "Div")
    __matmul__ = partialmethod(apply, "MatMul")
    __rmatmul__ = partialmethod(_apply_reflected, "MatMul")
    __gt__ = partialmethod(apply, "Greater")
    __le__ = partialmethod(apply, "LessOrEqual")
    __ge__ = partialmethod(apply, "GreaterOrEqual")
    __neg__ = partialmethod(apply, "Neg")

    def astype(self, dtype: Any) -> "Tensor":
        return self.apply("Cast", to=_code(np.dtype(dtype)))

    def clip(self, low: Any, high: Any) -> "Tensor":
        """Return the values within limits, which may be arrays."""
        if np.ndim(low) == np.ndim(high) == 0:
            return self.apply("Clip", low, high)
        return self.apply("Max", low).apply("Min", high)

    def take(self, indices: Any, axis: int) -> "Tensor":
        return self.apply("Gather", integers(indices), axis=axis)

    def sum(self, axis: int) -> "Tensor":
        """Return the sum along an axis, which stays with a length of 1."""
        return self.apply("ReduceSum", integers([axis]))

    def expand_dims(self, axis: int) -> "Tensor":
        return self.apply("Unsqueeze", integers([axis]))

    def where(self, if_true: Any, if_false: Any) -> "Tensor":
        """Return one value or the other, by this condition."""
        return self.apply("Where", if_true, if_false)

    def is_missing(self) -> "Tensor":
        """Return whether each value is NaN or infinite."""
        return self.apply("IsNaN").apply("Or", self.apply("IsInf"))


class Graph:
    """The inputs, constants and nodes so far. No name of its own is one of `reserved_names`."""

    def __init__(self, reserved_names: Sequence[str]) -> None:
        self.inputs: list[Port] = []
        self.outputs: list[Port] = []
        self._taken = set(reserved_names)
        self._numbers = count()
        self._constants: list[onnx.TensorProto] = []
        self._n_bytes = 0
        self._top_nodes: list[onnx.NodeProto] = []
        self._nodes = self._top_nodes  # or those of the body of `by_strips`

    def add_input(self, port: Port) -> Tensor:
        self.inputs.append(port)
        return Tensor(self, port.name)

    def add_output(self, port: Port, value: Tensor) -> None:
        """Make a value an output. If an input has its name, that gets underscores at its end."""
        port = port._replace(name=self._claim(port.name))
        self.outputs.append(port)
        self._nodes.append(helper.make_node("Identity", [value.name], [port.name]))

    def add_node(self, operator: str, *inputs: Any, **attributes: Any) -> Tensor:
        """Add an operator that has one output, and return that."""
        return self.add_node_with_outputs(operator, 1, *inputs, **attributes)[0]

    def add_node_with_outputs(
        self, operator: str, n_outputs: int, *inputs: Any, **attributes: Any
    ) -> list[Tensor]:
        names = [(x if isinstance(x, Tensor) else self.constant(x)).name for x in inputs]
        outputs = [self._new_name(operator) for _ in range(n_outputs)]
        self._nodes.append(helper.make_node(operator, names, outputs, **attributes))
        return [Tensor(self, name) for name in outputs]

    def constant(self, values: Any) -> Tensor:
        """Add a constant. A Python number is float64, and float32 is stored so but widened."""
        array = np.asarray(values, float if isinstance(values, int | float) else None)
        self._n_bytes += array.nbytes
        if self._n_bytes > _MAX_BYTES:
            raise InputError(
                f"The model's arrays take more than {format_size(_MAX_BYTES)}, which is all that "
                "an ONNX file can hold. Train one with fewer units or inputs."
            )
        name = self._new_name("constant")
        self._constants.append(numpy_helper.from_array(array, name))
        if array.dtype != np.float32:
            return Tensor(self, name)
        widened = self._new_name("Cast")
        self._top_nodes.append(helper.make_node("Cast", [name], [widened], to=TensorProto.DOUBLE))
        return Tensor(self, widened)

    def concatenate(self, parts: Sequence[Any], axis: int) -> Tensor:
        if len(parts) == 1 and isinstance(parts[0], Tensor):
            return parts[0]
        return self.add_node("Concat", *parts, axis=axis)

    def by_strips(
        self, function: Callable[[Tensor], Tensor], rows: Tensor, n_in: int, n_out: int
    ) -> Tensor:
        """Apply a function of a matrix to a few rows at a time, so that H is never held whole.

        It takes `n_in` columns and gives `n_out`. The last strip is filled up with zeros.
        """
        zero, one = integers([0]), integers([1])
        n_rows = rows.apply("Shape", end=1)
        at_least_one = n_rows.apply("Max", one)
        strip_rows = at_least_one.apply("Min", integers([_STRIP_ROWS]))
        n_strips = (at_least_one + strip_rows - one) / strip_rows
        pads = self.concatenate([zero, zero, n_strips * strip_rows - n_rows, zero], axis=0)
        shape = self.concatenate([n_strips, strip_rows, integers([n_in])], axis=0)
        strips = rows.apply("Pad", pads).apply("Reshape", shape)

        strip = Tensor(self, self._new_name("strip"))
        body_nodes: list[onnx.NodeProto] = []
        self._nodes = body_nodes
        result = function(strip)
        self._nodes = self._top_nodes
        body_input, body_output = (
            helper.make_tensor_value_info(value.name, TensorProto.DOUBLE, [None, n_columns])
            for value, n_columns in ((strip, n_in), (result, n_out))
        )
        body = helper.make_graph(body_nodes, "strip", [body_input], [body_output])
        results = strips.apply("Scan", body=body, num_scan_inputs=1)
        return results.apply("Reshape", integers([-1, n_out])).apply("Slice", zero, n_rows, zero)

    def to_model(self, name: str, version: str, metadata: dict[str, str]) -> onnx.ModelProto:
        """Return the finished graph as a model, which names daskelm and its version."""
        inputs, outputs = (
            [port.to_onnx() for port in side] for side in (self.inputs, self.outputs)
        )
        graph = helper.make_graph(self._top_nodes, name, inputs, outputs, self._constants)
        domains = {node.domain for node in self._top_nodes}
        model = helper.make_model(
            graph,
            opset_imports=[
                helper.make_opsetid(domain, _OPSETS[domain]) for domain in sorted(domains)
            ],
            ir_version=_IR_VERSION,
            producer_name="daskelm",
            producer_version=version,
        )
        helper.set_model_props(model, metadata)
        return model

    def _new_name(self, stem: str) -> str:
        return self._claim(f"{stem}_{next(self._numbers)}")

    def _claim(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name


def integers(values: Any) -> Any:
    """Return indices or sizes as ONNX takes them. A tensor stays as it is."""
    return values if isinstance(values, Tensor) else np.asarray(values, np.int64)


def _code(dtype: np.dtype) -> int:
    return TensorProto.STRING if dtype.hasobject else helper.np_dtype_to_tensor_dtype(dtype)
