"""A layout's life: every state that it can be in, and every way from one to the next."""

import enum

from graphcache.stats import State

WATCHING, TRIAL, KEPT = State.WATCHING, State.TRIAL, State.KEPT
DECLINED, DROPPED = State.DECLINED, State.DROPPED


class Event(enum.StrEnum):
    WAIT = "the policy wants more eager calls"
    CAPTURE = "the policy expects a graph to pay"
    RETRY = "an operator failed in the capture, and can run between graphs"
    UNDECIDED = "the policy wants more timed replays"
    KEEP = "the graph saves more than it takes"
    DROP = "the graph does not pay or fit, is out of date, or differed from eager"
    EVICT = "the memory that the graph shares is to be freed"
    DECLINE = "no graph would pay, or none would be safe"


# fmt: off
TRANSITIONS: dict[Event, tuple[tuple[State, ...], State]] = {
    # event           from                                         to
    Event.WAIT:      ((WATCHING,),                                 WATCHING),
    Event.CAPTURE:   ((WATCHING,),                                 TRIAL),
    Event.RETRY:     ((TRIAL,),                                    WATCHING),
    Event.UNDECIDED: ((TRIAL, KEPT),                               TRIAL),
    Event.KEEP:      ((TRIAL, KEPT),                               KEPT),
    Event.DROP:      ((WATCHING, TRIAL, KEPT),                     DROPPED),
    Event.EVICT:     ((TRIAL, KEPT),                               WATCHING),
    Event.DECLINE:   ((WATCHING, TRIAL, KEPT, DROPPED, DECLINED),  DECLINED),
}
# fmt: on
WITH_GRAPH = (TRIAL, KEPT)
CLOSED = (DECLINED, DROPPED)

# A policy answers with the state that it wants.
_CLOSING = {DECLINED: Event.DECLINE, DROPPED: Event.DROP}
CONSIDERED = {WATCHING: Event.WAIT, KEPT: Event.WAIT, TRIAL: Event.CAPTURE, **_CLOSING}
JUDGED = {WATCHING: Event.UNDECIDED, TRIAL: Event.UNDECIDED, KEPT: Event.KEEP, **_CLOSING}


def after(state: State, event: Event) -> State:
    sources, target = TRANSITIONS[event]
    if state not in sources:
        raise AssertionError(f"{event.name} cannot happen to a layout that is {state}")
    return target
