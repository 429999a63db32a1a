"""Runs the samples of torch's operator and module databases through a cache, against eager."""

import contextlib
import copy
import itertools
import random
import warnings
from collections import Counter, defaultdict

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from graphcache.tensors.layout import exact_copy, is_dense
from tests.graphcache.support import cached

CONDITIONS = ("as given", "autocast", "transposed", "after a guard")
FAULTS = ("wrong", "crash")
# Their results are whatever the memory held.
UNDEFINED = ("empty", "new_empty", "resize_")
DTYPES = (torch.float32, torch.int64, torch.complex64, torch.bool)


def entries():
    from torch.testing._internal.common_methods_invocations import op_db
    from torch.testing._internal.common_modules import module_db

    operators = {
        f"operator {op.full_name}": op for op in op_db if not op.name.startswith(UNDEFINED)
    }
    return operators | {f"module {module.name}": module for module in module_db}


def check_entry(name, entry, device, guarded=True, limit=None):
    """Counts the outcomes. `limit` takes a seeded choice of that many samples."""
    counts = Counter()
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        draw = operator_samples if name.startswith("operator") else module_samples
        first, second = (seeded(seed, lambda: list(draw(entry, device))) for seed in (0, 1))
        chosen = list(enumerate(first))
        if limit is not None:
            chosen = random.Random(name).sample(chosen, min(limit, len(chosen)))
        cases = list(itertools.product(chosen, CONDITIONS))
        if not guarded:  # A plain graph treats them all alike, so each sample gets one in turn.
            cases = [(sample, CONDITIONS[sample[0] % 3]) for sample in chosen]
        for (index, (make, arguments)), condition in cases:
            fresh = with_fresh_values(arguments, second[index][1] if index < len(second) else ())
            mode = torch.no_grad if index % 2 else torch.inference_mode
            outcome, detail = check_sample(make, arguments, fresh, device, guarded, condition, mode)
            counts[
                outcome, f"sample {index}, {condition}: {detail}" if outcome in FAULTS else detail
            ] += 1
    return counts


def operator_samples(op, device):
    for dtype in [each for each in DTYPES if op.supports_dtype(each, device)][:1]:
        # Not `sample_inputs`, which seeds every draw alike.
        for sample in op.sample_inputs_func(op, device, dtype, False):
            yield (lambda: op.get_op()), ((sample.input, *sample.args), sample.kwargs)


def module_samples(info, device):
    for training in (False, True) if info.train_and_eval_differ else (False,):
        for sample in info.module_inputs_func(info, device, torch.float32, False, training):
            if sample.forward_input is not None:

                def make(given=sample.constructor_input, training=training):
                    args, kwargs = copy.deepcopy((given.args, given.kwargs))
                    return info.module_cls(*args, **kwargs).to(device).train(training)

                yield make, (sample.forward_input.args, sample.forward_input.kwargs)


def seeded(seed, work, *args, **kwargs):
    torch.manual_seed(seed), random.seed(seed)
    return work(*args, **kwargs)


def tensors_of(value):
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def with_fresh_values(arguments, other):
    """Another draw's tensors, which are as valid as the first's, in the first's layouts."""
    pairs = list(itertools.zip_longest(tensors_of(arguments), tensors_of(other)))
    if not all(
        a is not None and b is not None and (a.shape, a.dtype) == (b.shape, b.dtype)
        for a, b in pairs
    ):
        return arguments
    values = {id(a): b for a, b in pairs}

    def refilled(tensor):
        with contextlib.suppress(RuntimeError):  # An expanded tensor cannot be written to.
            if is_dense(tensor):
                return exact_copy(tensor).copy_(values[id(tensor)])
        return tensor

    return tree_map_only(torch.Tensor, refilled, arguments)


def prepared(arguments, condition):
    def own(tensor):
        if not is_dense(tensor):
            return tensor.clone()
        if condition == "transposed" and tensor.dim() > 1:
            return (
                tensor.transpose(0, -1)
                .clone(memory_format=torch.contiguous_format)
                .transpose(0, -1)
            )
        return exact_copy(tensor)

    return tree_map_only(torch.Tensor, own, arguments)


def bits(values):
    """Their forms and their bytes, which come to the host in one copy."""
    leaves = tree_leaves(values)
    forms = [
        (x.dtype, x.shape, x.device) if isinstance(x, torch.Tensor) else repr(x) for x in leaves
    ]
    by_device = defaultdict(list)
    for tensor in tensors_of(leaves):
        dense = tensor.detach().to_dense().resolve_conj().resolve_neg()
        if dense.numel():
            flat = dense.new_empty(dense.numel()).copy_(dense.flatten())
            by_device[flat.device].append(flat.view(torch.uint8))
    return forms, [torch.cat(parts).cpu().numpy().tobytes() for parts in by_device.values()]


def check_sample(make, first, second, device, guarded, condition, mode):
    def run(through_cache):
        """The bits of each call's result, and of the arguments and the module after it."""
        target = seeded(0, make)
        modules = [target] if isinstance(target, torch.nn.Module) else []

        def function(one, args, kwargs):
            if condition == "after a guard" and one.item() != 1:
                raise AssertionError
            return target(*args, **kwargs)

        called = (
            cached(function, device, guarded=guarded, modules=modules)
            if through_cache
            else function
        )
        seen, half = [], torch.bfloat16 if device == "cpu" else torch.float16
        with mode(), torch.autocast(device, half, enabled=condition == "autocast"):
            for seed, arguments in enumerate((first, first, second, first)):
                given = prepared(arguments, condition)
                result = seeded(seed, called, torch.ones((), device=device), *given)
                states = [copy.deepcopy(module.state_dict()) for module in modules]
                seen.append((type(result), result, tensors_of(given), states))
        return bits(seen), called

    try:
        expected, _ = run(False)
    except Exception:
        return "eager refuses", ""
    try:
        found, cache = run(True)
    except Exception as error:
        return "crash", f"{type(error).__name__}: {str(error)[:200]}"
    stats, bypassed = cache.stats(), list(cache.bypassed)
    cache.clear()
    if found != expected:
        # The CPU's `lstsq` reads uninitialised memory, so the heap is stirred between tries.
        for size in range(1, 200):
            torch.ones(size, dtype=torch.int32)
            if run(False)[0] != expected:
                return "eager varies", ""
        return "wrong", ""
    if any(layout.replays for layout in stats):
        return "replayed in parts" if stats[-1].steps_apart else "replayed", ""
    return "declined", (stats[-1].reason if stats else bypassed[0]).partition(" (")[0][:70]
