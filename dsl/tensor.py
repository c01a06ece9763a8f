"""A node of a network: one layer applied to earlier tensors."""

from dataclasses import dataclass, field
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias

from numpy.typing import ArrayLike

from netkiln.dsl.layer import Layer
from netkiln.dsl.types import Array, DType, Shape, TensorType
from netkiln.errors import ShapeError

if TYPE_CHECKING:
    from netkiln.dsl.network import Network

Operand: TypeAlias = "Tensor | ArrayLike"


@dataclass(eq=False, repr=False)
class Tensor:
    """An input (no layer, no array), a constant (an array) or a layer's output."""

    network: "Network"
    name: str
    type: TensorType
    layer: Layer | None = None
    inputs: tuple["Tensor", ...] = ()
    array: Array | None = None
    #: Whether the value is known at compile time, as it depends on no input of the network.
    is_constant: bool = field(default=False)

    __array_ufunc__ = None  # makes `array * tensor` use this class's operators

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def rank(self) -> int:
        return self.type.rank

    @property
    def nbytes(self) -> int:
        return self.type.nbytes

    @property
    def operations(self) -> int:
        """Arithmetic operations that the layer does in one run."""
        return self.layer.operations(self.type, *(source.type for source in self.inputs)) if self.layer else 0

    @property
    def readers(self) -> list["Tensor"]:
        return list(self.network.graph.successors(self))

    @property
    def value(self) -> Array:
        """The values of a constant tensor, computed on first use."""
        from netkiln.dsl.evaluate import constant_value

        return constant_value(self)

    def __repr__(self) -> str:
        kind = self.layer.kind if self.layer else "constant" if self.is_constant else "input"
        return f"<{kind} {self.name!r}: {self.type}>"

    def __add__(self, other: Operand) -> "Tensor":
        return _binary("add", self, other)

    def __radd__(self, other: Operand) -> "Tensor":
        return _binary("add", other, self)

    def __sub__(self, other: Operand) -> "Tensor":
        return _binary("subtract", self, other)

    def __rsub__(self, other: Operand) -> "Tensor":
        return _binary("subtract", other, self)

    def __mul__(self, other: Operand) -> "Tensor":
        return _binary("multiply", self, other)

    def __rmul__(self, other: Operand) -> "Tensor":
        return _binary("multiply", other, self)

    def __truediv__(self, other: Operand) -> "Tensor":
        return _binary("divide", self._in_true_division(), other)

    def __rtruediv__(self, other: Operand) -> "Tensor":
        return _binary("divide", other, self._in_true_division())

    def __pow__(self, other: Operand) -> "Tensor":
        return _binary("power", self, other)

    def __matmul__(self, other: Operand) -> "Tensor":
        return _binary("matmul", self, other)

    def __lt__(self, other: Operand) -> "Tensor":
        return _binary("less", self, other)

    def __le__(self, other: Operand) -> "Tensor":
        return _binary("less_equal", self, other)

    def __gt__(self, other: Operand) -> "Tensor":
        return _binary("greater", self, other)

    def __ge__(self, other: Operand) -> "Tensor":
        return _binary("greater_equal", self, other)

    def __neg__(self) -> "Tensor":
        result: Tensor = _dsl().negative(self)
        return result

    def __getitem__(self, key: Any) -> "Tensor":
        """NumPy's basic indexing: integers, slices, `...` and `None`."""
        result: Tensor = _dsl().index(self, key)
        return result

    __iter__ = None  # or Python would iterate through __getitem__

    def _in_true_division(self) -> "Tensor":
        if self.dtype.kind != "f":
            raise ShapeError(
                f"`/` needs floats, but {self.name!r} is {self.type}: cast it, or use nk.divide to truncate"
            )
        return self


def _dsl() -> ModuleType:
    import netkiln.dsl  # the layers are built on this module

    return netkiln.dsl


def _binary(function: str, left: Operand, right: Operand) -> Tensor:
    result: Tensor = getattr(_dsl(), function)(left, right)
    return result
