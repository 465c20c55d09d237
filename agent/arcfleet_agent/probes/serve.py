"""The `serve` probe: waves of streamed chat requests, at each number of streams."""

from contextlib import suppress

from arcfleet_agent.probes.chat import Overflow, Question, ask
from arcfleet_agent.probes.chat.arrival import Holdup
from arcfleet_agent.probes.chat.filler import pad
from arcfleet_agent.probes.chat.lengths import words_for
from arcfleet_agent.probes.chat.prompts import TimedPrompt, plan_waves
from arcfleet_agent.probes.chat.reading import ChatReading
from arcfleet_agent.probes.chat.speculation import DraftTally
from arcfleet_agent.probes.session import Session
from arcfleet_proto.metrics import prefixed
from arcfleet_proto.states import Stage
from arcfleet_proto.v1.trial_pb2 import Probe, Reply

_WARM_UP = "Count upwards from 1."
_WARM_UP_TOKENS = 8
# Beyond so many waves, one slow reply cannot move the median.
_MOST_REHEARSALS = 16
_NEGLIGIBLE = 0.05
# In characters: about 2,000 tokens.
_ALIKE_WITHIN = 8000
_WORDS_PER_TOKEN = 0.85
# Seconds in which an idle card lowers its clock, and in which a busy one raises it again.
_CLOCK_LAG = 1.0
_HOLDUPS = {
    Holdup.REPLAYED: "a finished reply was replayed as a stream",
    Holdup.LUMPS: "tokens came in large lumps",
    Holdup.HELD_BACK: "the start of a reply was held back",
}


def measure(probe: Probe, session: Session) -> None:
    options, endpoint = probe.serve, session.server()
    slots = session.limits.call(lambda: session.host.engine.slots(endpoint))
    words = words_for(session, options.prompt_tokens) if options.prompt_tokens else 0
    tally, readings = None, []
    for streams in options.streams:
        if slots and streams > slots:
            session.note(f"{streams} streams queued for the server's {slots} slot(s)")
        prompts = plan_waves(probe, session, streams, words)
        if options.untimed:
            _run_waves(probe, session, prompts)
            continue
        _warm_up(session, [[each.text for each in wave] for wave in prompts], options.max_tokens)
        tally = tally or DraftTally(session)
        waves = _run_waves(probe, session, prompts)
        for name, value in _summarise(waves).items():
            session.result.metrics[prefixed(probe, f"{name}@{streams}")] = value
        readings += [reading for wave in waves for reading in wave]
    for name, value in (tally.metrics(readings) if tally else {}).items():
        session.result.metrics[prefixed(probe, name)] = value
    _note_shortfalls(session, readings, options.max_tokens)


def _warm_up(session: Session, waves: list[list[str]], max_tokens: int) -> None:
    """Meets each size of batch and depth of context that the timed requests will.

    A GPU backend compiles a kernel when it first meets such a size, which can take seconds.
    """
    # Reversed, a prompt keeps its length, and nothing that is cached or drafted from it will match.
    reversed_waves = [[" ".join(reversed(text.split(" "))) for text in wave] for wave in waves]
    lengths = [sum(map(len, wave)) // _ALIKE_WITHIN for wave in waves]
    # Long waves of nearly the same length meet the same sizes, and are slow to read again.
    rehearsals = [
        wave
        for number, (wave, length) in enumerate(zip(reversed_waves, lengths, strict=True))
        if not length or length not in lengths[:number]
    ]
    # Reading this many more tokens reaches the depth of a reply's end far sooner than writing them.
    longest = max(reversed_waves, key=lambda wave: sum(map(len, wave)))
    more = round(max_tokens * _WORDS_PER_TOKEN)
    deepest = [
        pad(f"{text}\n\n{_WARM_UP}", len(text.split()) + more, seed=-n - 1)
        for n, text in enumerate(longest)
    ]
    with session.phase(Stage.WARM_UP):
        began = session.limits.elapsed()
        for wave in (*rehearsals[:_MOST_REHEARSALS], deepest):
            # The streams end one by one, so that each smaller batch is met too.
            questions = [Question(x, _WARM_UP_TOKENS + n, timed=True) for n, x in enumerate(wave)]
            # Whether the real prompts fit is for them to show.
            with suppress(Overflow):
                ask(session, questions, in_recipe=False)
        # The card has idled if kernels were compiled meanwhile.
        ended, on_card = session.limits.elapsed(), not session.host.engine.on_cpu
        if on_card and session.watch.gpus and ended - began > _CLOCK_LAG:
            while session.limits.elapsed() < ended + _CLOCK_LAG:
                ask(session, [Question(_WARM_UP, 4 * _WARM_UP_TOKENS, timed=True)], in_recipe=False)


def _run_waves(
    probe: Probe, session: Session, planned: list[list[TimedPrompt]]
) -> list[list[ChatReading]]:
    streams = len(planned[0])
    options, phase = probe.serve, prefixed(probe, f"serve@{streams}")
    waves: list[list[ChatReading]] = []
    total, start = streams * options.repeats, session.limits.elapsed()
    with session.phase(phase, total):
        for prompts in planned:
            waves.append(ask(session, [prompt.question for prompt in prompts]))
            for prompt, reading in zip(prompts, waves[-1], strict=True):
                prompt.keep(session, reading, phase)
                if reading.reply.ttft and reading.uncached_tokens and not options.untimed:
                    prefill = reading.uncached_tokens / reading.reply.ttft
                    session.live.measured("prefill_tps", prefill)
            session.report(phase, "", streams * len(waves), total)
    replies = [reading.reply for wave in waves for reading in wave]
    if not options.untimed and not any(reply.error for reply in replies):
        session.spent(start, session.limits.elapsed(), sum(x.completion_tokens for x in replies))
    return waves


def _summarise(waves: list[list[ChatReading]]) -> dict[str, float]:
    sound = [each for wave in waves for each in wave if each.reply.ttft]
    values = {
        "decode_tps": [each.reply.decode_tps for each in sound],
        "total_tps": [_total_rate(wave) for wave in waves],
        "prefill_tps": [each.uncached_tokens / each.reply.ttft for each in sound],
        "ttft": [each.reply.ttft for each in sound],
    }
    if late := [each.reply for each in sound if each.reply.delivery]:
        # Where half of the replies show a pattern, the others have most likely only hidden it.
        if 2 * sum(not _wait_is_the_prompts(reply) for reply in late) >= len(sound):
            del values["prefill_tps"]
        if 2 * sum(not reply.decode_tps for reply in late) >= len(sound):
            del values["decode_tps"]
    # It is imported late, because the launch would wait for it.
    from statistics import median

    return {name: median(filter(None, each)) for name, each in values.items() if any(each)}


def _wait_is_the_prompts(reply: Reply) -> bool:
    """Says whether all of its decoding would be a negligible part of the time to first token."""
    return reply.completion_tokens < _NEGLIGIBLE * reply.ttft * reply.decode_tps


def _total_rate(wave: list[ChatReading]) -> float:
    if not all(each.reply.ttft and each.reply.completion_tokens for each in wave):
        return 0.0
    seconds = max(each.ended for each in wave) - min(each.sent for each in wave)
    return sum(each.reply.completion_tokens for each in wave) / seconds


def _note_shortfalls(session: Session, readings: list[ChatReading], max_tokens: int) -> None:
    replies = [each.reply for each in readings if not each.reply.error]
    if any(not reply.HasField("completion_tokens") for reply in replies):
        session.note("the server does not count tokens, so no rate can be given")
    elif late := next((reply for reply in replies if reply.delivery), None):
        rate = "comes from the server's own figures" if late.decode_tps else "cannot be given"
        session.note(f"{_HOLDUPS[Holdup(late.delivery)]}, so its decoding rate {rate}")
    elif any(x.completion_tokens > 2 and x.ttft and not x.decode_tps for x in replies):
        session.note("a reply came in one piece, so its ttft includes all of its decoding")
    elif any(x.finish_reason == "length" and x.completion_tokens < max_tokens for x in replies):
        session.note(f"the context filled before a reply reached its {max_tokens} tokens")
