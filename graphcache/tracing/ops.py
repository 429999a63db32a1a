"""What each operator means for a recording. Those not listed get the most careful treatment."""

import enum
import functools
from dataclasses import dataclass
from typing import Any

import torch


class Kind(enum.Enum):
    TOTAL = enum.auto()
    """Takes any values without asserting, and sizes its result by shapes alone."""
    VIEW = enum.auto()
    FACTORY = enum.auto()
    """Reads the shape, type or device of its tensor arguments, never their values."""
    INDEXING = enum.auto()
    HOST_READ = enum.auto()
    COMPARISON = enum.auto()
    NONZERO = enum.auto()
    DYNAMIC = enum.auto()
    """Sizes its result by its data, in a way that has no guard."""
    HOST_CONSTANT = enum.auto()
    METADATA = enum.auto()
    UNLISTED = enum.auto()


UNINITIALISED = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
DRAWS_BY_SHAPE = {
    "bernoulli_", "cauchy_", "exponential_", "geometric_", "log_normal_", "normal_", "random_",
    "uniform_",
}  # fmt: skip
TRANSFERS = {"to", "_to_copy", "copy_", "type_as"}

_NAMES = {
    Kind.HOST_READ: "item _local_scalar_dense is_nonzero",
    Kind.COMPARISON: "equal allclose",
    Kind.NONZERO: "nonzero argwhere",
    Kind.HOST_CONSTANT: "lift_fresh lift_fresh_copy",
    Kind.METADATA: """can_cast detach_ dim is_complex is_contiguous is_floating_point is_pinned
        is_same_size numel promote_types result_type size stride sym_is_contiguous sym_numel
        sym_size sym_storage_offset sym_stride _has_compatible_shallow_copy_type""",
    Kind.INDEXING: """embedding gather index index_add index_add_ index_copy index_copy_ index_put
        index_put_ _index_put_impl_ index_select scatter scatter_ scatter_add scatter_add_
        scatter_reduce scatter_reduce_ take take_along_dim""",
    Kind.FACTORY: " ".join(UNINITIALISED)
    + """ arange eye full full_like new_full new_ones new_zeros ones ones_like scalar_tensor
        tril_indices triu_indices zeros zeros_like""",
    Kind.VIEW: """alias as_strided chunk detach diagonal expand expand_as mT moveaxis movedim
        narrow numpy_T permute select slice split split_with_sizes squeeze swapaxes t transpose
        unbind unflatten unfold unsqueeze view view_as _unsafe_view""",
    Kind.TOTAL: """__and__ __iand__ __ior__ __or__ __xor__ _log_softmax _softmax _to_copy addmm
        all amax amin aminmax any argmax argmin argsort bmm cat clone contiguous copy_ copysign_
        count_nonzero cumprod cumsum fill_ flatten flip floor_divide isclose isfinite layer_norm
        linear log_softmax logsumexp masked_fill masked_fill_ matmul max mean min mm nanmean nansum
        prod repeat reshape resolve_conj resolve_neg roll rsub softmax sort special_ndtr
        special_ndtri square square_ stack std sum to topk tril triu type_as var where zero_""",
}
_KINDS = {name: kind for kind, names in _NAMES.items() for name in names.split()}
# Composite operators carry no tag for the host reads inside them.
_DYNAMIC_OVERLOADS = {
    "narrow.Tensor", "nonzero.out", "nonzero_numpy.default", "repeat_interleave.self_Tensor",
    "tensor_split.tensor_indices_or_sections", "where.default", "bernoulli_.Tensor",
}  # fmt: skip


@dataclass(frozen=True, slots=True)
class Operator:
    name: str
    kind: Kind
    written: tuple[tuple[int, str], ...]
    """Position and name of each argument that it changes in place."""
    index_position: int | None
    draws: bool
    aliases: bool
    """Whether its result may be a view of an argument."""


@functools.cache
def describe(op: Any) -> Operator:
    arguments = op._schema.arguments
    name = op.overloadpacket.__name__ if op.namespace == "aten" else str(op)
    written = tuple(
        (position, argument.name)
        for position, argument in enumerate(arguments)
        if argument.alias_info is not None and argument.alias_info.is_write
    )
    indices = [i for i, argument in enumerate(arguments) if argument.name in ("index", "indices")]
    draws = torch.Tag.nondeterministic_seeded in op.tags
    aliases = not written and any(value.alias_info is not None for value in op._schema.returns)
    return Operator(name, _kind(op, name), written, indices[0] if indices else None, draws, aliases)


def _kind(op: Any, name: str) -> Kind:
    if f"{name}.{op._overloadname}" in _DYNAMIC_OVERLOADS:
        return Kind.DYNAMIC
    if name in _KINDS:
        return _KINDS[name]
    if torch.Tag.dynamic_output_shape in op.tags or torch.Tag.data_dependent_output in op.tags:
        return Kind.DYNAMIC
    if torch.Tag.pointwise in op.tags and op.namespace == "aten":
        return Kind.TOTAL
    return Kind.UNLISTED
