"""The fleet's event time, by a vote of its streams. `gapweave.merge.clock` gives the rules."""

from typing import NamedTuple

from gapweave._kernels.jit import exact_kernel
from gapweave.panel import Ints

NEVER = -(2**61)
# A stream's columns. The last five describe the delivery that is being heard.
NEWEST, TRUSTED, DOUBTED, HEARD_IN, STEPPED_TO, STRAYS, TOP, SECOND, FIRST, COUNT, STEPS = range(11)
# The fleet's cells. VOTED is the frontier as the streams put it, without the wall clock's help.
FRONTIER, ROUND, SPEAKERS, VOTED, FOREMOST = range(5)
_FORGOTTEN_AFTER = 48  # rounds of silence
_BACKERS = 12  # records in a row that it takes to move a clock by an era


class Rules(NamedTuple):
    window: int
    lateness: int
    leap: int
    era: int


@exact_kernel
def listen(
    streams: Ints, fleet: Ints, speakers: Ints, rules: Rules, stream: Ints, time: Ints, frontier: Ints
) -> None:
    """Hear records in order, noting the frontier that each one met. Stream -1 ends a delivery."""
    short = 0  # how many more streams must pass the open window before a vote could close it
    for i in range(len(stream)):
        frontier[i] = fleet[FRONTIER]
        s, t = stream[i], time[i]
        if s < 0:
            short -= _end_delivery(streams, fleet, speakers, rules)
            if short <= 0:
                short = _vote(streams, fleet, rules)
            continue
        streams[s, NEWEST] = max(streams[s, NEWEST], t)
        fleet[FOREMOST] = max(fleet[FOREMOST], t)
        known = max(streams[s, TRUSTED], streams[s, TOP] if streams[s, COUNT] else streams[s, DOUBTED])
        streams[s, STRAYS] = streams[s, STRAYS] + 1 if known > NEVER and t - known > rules.era else 0
        if 0 < streams[s, STRAYS] < _BACKERS:
            continue
        if streams[s, COUNT] == 0:
            speakers[fleet[SPEAKERS]] = s
            fleet[SPEAKERS] += 1
            streams[s, TOP], streams[s, SECOND], streams[s, FIRST], streams[s, STEPS] = t, NEVER, t, 0
        elif t > streams[s, TOP]:
            streams[s, STEPS] += t // rules.window > streams[s, TOP] // rules.window
            streams[s, TOP], streams[s, SECOND] = t, streams[s, TOP]
        elif t < streams[s, TOP]:
            streams[s, SECOND] = max(streams[s, SECOND], t)
        streams[s, COUNT] += 1
        streams[s, FIRST] = min(streams[s, FIRST], t)


@exact_kernel
def _end_delivery(streams: Ints, fleet: Ints, speakers: Ints, rules: Rules) -> int:
    """Move the clocks of those who spoke. Returns the most that this can have added to the votes."""
    window, round_before, count = rules.window, fleet[ROUND], fleet[SPEAKERS]
    closing = fleet[FRONTIER] + window + rules.lateness
    gained = 0
    for s in speakers[:count]:
        top, before = streams[s, TOP], streams[s, TRUSTED]
        support = max(streams[s, SECOND], before, streams[s, DOUBTED] if streams[s, DOUBTED] < top else NEVER)
        doubtful = top - support > rules.leap
        streams[s, TRUSTED] = support if doubtful else max(before, top)
        streams[s, DOUBTED] = top if doubtful else NEVER
        now = streams[s, TRUSTED]
        if now > NEVER and now >= fleet[FRONTIER]:
            start = streams[s, FIRST] if before == NEVER else before
            steps = min(now // window - start // window, streams[s, STEPS] + 1)
            if steps > 0:
                streams[s, STEPPED_TO] = max(streams[s, STEPPED_TO], round_before - 1) + steps
                fleet[ROUND] = max(fleet[ROUND], streams[s, STEPPED_TO])
        if (
            before == NEVER
            or round_before - streams[s, HEARD_IN] > 1
            or before < fleet[FRONTIER] - rules.leap
        ):
            gained += 2  # one more vote, and perhaps one fewer needed
        elif before < closing <= now:
            gained += 1
    for s in speakers[:count]:
        streams[s, HEARD_IN], streams[s, COUNT] = fleet[ROUND], 0
    if count == 2 and abs(streams[speakers[0], FIRST] - streams[speakers[1], FIRST]) <= rules.leap:
        # Two cannot outvote each other. If they set out together, the one that stopped fell silent.
        steps = max(streams[speakers[0], STEPS], streams[speakers[1], STEPS])
        for s in speakers[:count]:
            unheard = steps - (streams[s, TOP] // window - streams[s, FIRST] // window)
            if unheard > 0:
                streams[s, HEARD_IN] -= unheard
                gained += 2
    fleet[SPEAKERS] = 0
    return gained + len(streams) if fleet[ROUND] > round_before else gained


@exact_kernel
def _ballots(streams: Ints, fleet: Ints, rules: Rules, moment: int) -> int:
    """How many streams hold that `moment` has come."""
    ayes = 0
    for s in range(len(streams)):
        clock = streams[s, TRUSTED] if streams[s, TRUSTED] > NEVER else streams[s, DOUBTED]
        silence = fleet[ROUND] - streams[s, HEARD_IN]
        if clock == NEVER or silence > _FORGOTTEN_AFTER:
            continue
        if silence > 1:
            clock = (clock // rules.window + silence) * rules.window
        ayes += clock >= max(moment, fleet[FRONTIER] - rules.leap)
    return ayes


@exact_kernel
def _vote(streams: Ints, fleet: Ints, rules: Rules) -> int:
    """Close the windows that most streams have left. Returns the votes that the next one lacks."""
    window, lateness = rules.window, rules.lateness
    majority = _ballots(streams, fleet, rules, NEVER) // 2 + 1
    trusted = NEVER
    for s in range(len(streams)):
        trusted = max(trusted, streams[s, TRUSTED])
    low, high = fleet[FRONTIER] // window, (trusted - lateness) // window
    probe = low + 1  # nearly always it is the next window or none
    while low < high:
        if _ballots(streams, fleet, rules, probe * window + lateness) >= majority:
            low = probe
        else:
            high = probe - 1
        probe = (low + high + 1) // 2
    if low * window > fleet[FRONTIER]:
        fleet[FRONTIER] = fleet[VOTED] = low * window
        return 0
    fleet[VOTED] = max(fleet[VOTED], fleet[FRONTIER] - lateness)
    return majority - _ballots(streams, fleet, rules, fleet[FRONTIER] + window + lateness)
