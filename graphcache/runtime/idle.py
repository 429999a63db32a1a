"""A cache that replays nothing: when it stops looking at every call, and what it tells its user."""

from collections import Counter
from collections.abc import Iterable

from graphcache.errors import MENDS
from graphcache.stats import LayoutStats, State

PATIENCE = 32
"""Calls in a row that no graph could serve."""
SAMPLED_CALLS = 16
"""Of so many calls that run eagerly anyway, one is looked at in full."""
RESTING = "no graph could serve the calls before it"
GROUP_DECLINED = "an earlier call of its group was compute-bound"
_ONCE = "no input layout repeats"


def rests(fruitless_calls: int) -> bool:
    return fruitless_calls > PATIENCE and fruitless_calls % SAMPLED_CALLS > 0


def explain(layouts: Iterable[LayoutStats], bypassed: Counter[str], guarded: bool) -> str:
    """The commonest reason, and its mend."""
    reasons = bypassed.copy()
    for stats in layouts:
        seen_once = stats.calls == 1 and stats.state is State.WATCHING
        reasons[_ONCE if seen_once else stats.reason] += stats.calls
    reason = next((reason for reason, _ in reasons.most_common(1)), _ONCE)
    mend = {**MENDS, _ONCE: "Pad the inputs to a few shapes."}.get(reason.partition(":")[0])
    if not guarded and reason.startswith("capture failed"):
        mend = "If the call reads values back to the host, give guarded=True."
    return f"{reason}. {mend or 'Mend that, or remove() the cache.'}"
