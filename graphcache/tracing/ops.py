"""What each operator means for a recording. Those not listed get the most careful treatment."""

import enum
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor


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
WAITS = (Kind.HOST_READ, Kind.COMPARISON, Kind.NONZERO, Kind.DYNAMIC)
"""The kinds that bring something of the data to the host."""
TRANSFERS = {"to", "_to_copy", "copy_", "type_as"}

_NAMES = {
    Kind.HOST_READ: "item _local_scalar_dense is_nonzero",
    Kind.COMPARISON: "equal allclose",
    Kind.NONZERO: "nonzero argwhere",
    Kind.HOST_CONSTANT: "lift_fresh lift_fresh_copy",
    Kind.METADATA: """can_cast detach_ dim is_complex is_contiguous is_floating_point is_pinned
        is_same_size numel promote_types record_stream result_type size stride sym_is_contiguous
        sym_numel sym_size sym_storage_offset sym_stride _has_compatible_shallow_copy_type""",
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
        special_ndtri square square_ stack std sum to topk tril triu type_as var where zero_
        adaptive_avg_pool2d avg_pool2d conv1d conv2d conv3d dropout einsum gelu group_norm
        max_pool2d relu relu_ rms_norm scaled_dot_product_attention silu silu_""",
}
_KINDS = {name: kind for kind, names in _NAMES.items() for name in names.split()}
# Composite operators carry no tag for the host reads inside them.
_DYNAMIC_OVERLOADS = {
    "narrow.Tensor", "nonzero.out", "nonzero_numpy.default", "repeat_interleave.self_Tensor",
    "tensor_split.tensor_indices_or_sections", "where.default", "bernoulli_.Tensor",
}  # fmt: skip
_SIZE_ARGUMENTS = {"one_hot": "num_classes", "repeat_interleave": "output_size"}
"""Given one of these, the operator reads no data to size its result."""

# They wait for the device, and an attempt to capture one can leave cuSOLVER unusable.
_BREAK_CAPTURES = {
    "_linalg_eigh", "_linalg_eigvals", "_linalg_svd", "cholesky_inverse", "cholesky_solve",
    "linalg_cond", "linalg_eig", "linalg_eigh", "linalg_eigvals", "linalg_eigvalsh", "linalg_lstsq",
    "linalg_matrix_rank", "linalg_pinv", "linalg_svd", "linalg_svdvals", "nuclear_norm", "pinverse",
    "svd",
}  # fmt: skip
# On CUDA these use a column-major input as their workspace, and their schemas do not say so.
_OVERWRITE_INPUT = {"_linalg_eigvals", "linalg_eig", "linalg_eigvals"}
READ_NUMBERS = {"linspace", "logspace"}
"""They take a tensor in place of a number, and read it on the host."""
# They move or pick values, and so give the same bits whatever the kernel settings are.
_EXACT = {
    "all", "any", "cat", "clone", "contiguous", "fill_", "flatten", "gather", "index", "reshape",
    "stack", "to", "_to_copy", "where", "zero_",
}  # fmt: skip
_COMPUTING = (Kind.TOTAL, Kind.INDEXING, Kind.UNLISTED)
_SHAPED_BY_ARGUMENTS = (Kind.TOTAL, Kind.VIEW, Kind.FACTORY, Kind.HOST_CONSTANT)
_UPDATE_SWITCHES = ("training", "use_input_stats", "train")


@dataclass(frozen=True, slots=True)
class Operator:
    name: str
    kind: Kind
    written: tuple[tuple[int, str], ...]
    """Position and name of each argument that it changes in place."""
    write_switch: tuple[int, str] | None
    """The argument that says whether running statistics are updated."""
    index_position: int | None
    draws: bool
    """Whether it may. `is_drawing` says if it does with the given arguments."""
    draw_switches: tuple[tuple[int, str, Any], ...]
    """Position, name and default of the arguments of which any, if zero, stops it from drawing."""
    aliases: bool
    """Whether its result may be a view of an argument."""
    kernel_matters: bool
    """Whether torch's settings may choose among its kernels."""
    breaks_captures: bool
    may_wait: bool
    """Whether the host may wait for the device in it."""
    is_idle_if_empty: bool
    """Whether it has done nothing that a replay must repeat, if its result is empty."""
    size_argument: tuple[int, str] | None
    """The one that settles its result's shape, which otherwise depends on the data."""


_described: dict[int, tuple[Operator, Any]] = {}
"""By `id`, since an operator's hash is written in Python. The operator is kept alive here."""


def describe(op: Any) -> Operator:
    if (found := _described.get(id(op))) is None:
        found = _described[id(op)] = _describe(op), op
    return found[0]


def as_called(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Operator:
    about = describe(op)
    if about.size_argument and (_given(args, kwargs, *about.size_argument) or 0) > 0:
        return replace(about, kind=Kind.UNLISTED, may_wait=False)
    return about


def _describe(op: Any) -> Operator:
    arguments = op._schema.arguments
    name = op.overloadpacket.__name__ if op.namespace == "aten" else str(op)
    written = tuple(
        (position, argument.name)
        for position, argument in enumerate(arguments)
        if (argument.alias_info is not None and argument.alias_info.is_write)
        or _is_statistic(op, argument.name)
        or (name in _OVERWRITE_INPUT and position == 0)
    )
    switches = [(i, each.name) for i, each in enumerate(arguments) if each.name in _UPDATE_SWITCHES]
    switch = switches[0] if switches and any(_is_statistic(op, x) for _, x in written) else None
    indices = [i for i, argument in enumerate(arguments) if argument.name in ("index", "indices")]
    draws = torch.Tag.nondeterministic_seeded in op.tags
    stoppers = {*_UPDATE_SWITCHES, "dropout", "dropout_p", *(["p"] if "dropout" in name else [])}
    draw_switches = tuple(
        (i, x.name, x.default_value) for i, x in enumerate(arguments) if x.name in stoppers
    )
    kind = _kind(op, name)
    sizes = [(i, x.name) for i, x in enumerate(arguments) if x.name == _SIZE_ARGUMENTS.get(name)]
    return Operator(
        name=name,
        kind=kind,
        written=written,
        write_switch=switch,
        index_position=indices[0] if indices else None,
        draws=draws,
        draw_switches=draw_switches,
        aliases=not written and any(value.alias_info is not None for value in op._schema.returns),
        kernel_matters=kind in _COMPUTING
        and not (torch.Tag.pointwise in op.tags or name in _EXACT),
        breaks_captures=name in _BREAK_CAPTURES,
        may_wait=kind in WAITS or kind is Kind.INDEXING or name == "to",
        is_idle_if_empty=kind in _SHAPED_BY_ARGUMENTS and not written,
        size_argument=sizes[0] if sizes and kind is Kind.DYNAMIC else None,
    )


def written_by(about: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Tensor]:
    written = about.written
    if about.write_switch is not None and _given(args, kwargs, *about.write_switch) is False:
        written = tuple(each for each in written if not each[1].startswith("running_"))
    return tensors_in([_given(args, kwargs, *each) for each in written])


def is_drawing(about: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """By the arguments, since `rrelu` draws nothing on some data."""
    return about.draws and not any(_given(args, kwargs, *each) == 0 for each in about.draw_switches)


def _given(
    args: Sequence[Any], kwargs: dict[str, Any], position: int, name: str, default: Any = None
) -> Any:
    return args[position] if position < len(args) else kwargs.get(name, default)


def tensors_in(values: Iterable[Any]) -> list[Tensor]:
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += [item for item in value if isinstance(item, Tensor)]
    return found


def _is_statistic(op: Any, argument: str) -> bool:
    """The norms' schemas do not say that they update their running statistics."""
    name = op.overloadpacket.__name__
    return argument.startswith("running_") and not name.endswith(
        ("no_training", "no_update", "backward")
    )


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
