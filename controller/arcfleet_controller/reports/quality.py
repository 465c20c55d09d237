"""What the `quality` probe found, in words."""

from collections.abc import Iterator

from arcfleet_controller.analysis.output_check.quality import WARNING_KLD, Quality
from arcfleet_controller.reports.plain_words import Speaker
from arcfleet_controller.reports.report import Report, VariantResult
from arcfleet_controller.reports.wording import listed, percent, times
from arcfleet_proto.metrics import describe
from arcfleet_proto.states import Verdict
from arcfleet_proto.units import figures


def quality_cause(quality: Quality) -> str:
    if quality.kld is None:
        return "its token probabilities on the quality probe's text are not numbers (NaN)"
    return f"it {top_tokens(quality)}, over the limit of {quality.limit:g}"


def quality_warning(quality: Quality) -> str:
    harmless = f"a harmless setting stays under {WARNING_KLD:g}"
    return f"On the weights of {quality.control}, it {top_tokens(quality)}; {harmless}."


def quality_sentences(say: Speaker) -> Iterator[str]:
    """Gives speed, size and quality together, for each variant that differs from its control."""
    report = say.by_kind
    harmless: dict[tuple[str, str], list[str]] = {}
    for result in report.results:
        quality = result.quality
        if not quality or quality.is_wrong or quality.control == result.variant:
            continue
        if quality.same_weights and not quality.is_doubtful:
            harmless.setdefault((result.rig, quality.control), []).append(result.variant)
            continue
        control = say.results[result.rig, quality.control]
        speed, size = _speed(report, result, control.variant), _size(result, control)
        clauses = [f"is {listed(filter(None, [speed, size]))}"] if speed or size else []
        against = "" if speed else f"against {control.variant}, "
        said = ", and ".join([*clauses, top_tokens(quality)])
        doubt = ", which is more than a harmless setting does" if quality.is_doubtful else ""
        yield f"On {say.named([result.rig])}, {against}{result.variant} {said}{doubt}."
    for (rig, name), variants in harmless.items():
        close = f"within a KL divergence of {WARNING_KLD:g} of {name}"
        yield f"On {say.named([rig])}, {listed(variants)} stayed {close}."


def top_tokens(quality: Quality) -> str:
    kind = "estimated KL divergence" if quality.estimate else "KL divergence"
    share = percent(1 - (quality.same_top or 0))
    return f"picks another top token {share} of the time ({kind} {figures(quality.kld or 0)})"


def _speed(report: Report, result: VariantResult, control: str) -> str:
    """Only a verdict on a rate is put into the sentence."""
    for c in report.comparisons:
        row = describe(c.metric)
        is_rate = row and row.is_speed and row.unit == "tok/s"
        if is_rate and (c.rig, c.variant, c.baseline) == (result.rig, result.variant, control):
            if c.verdict == Verdict.EQUIVALENT:
                return f"as fast as {control}"
            if c.ratio and c.verdict in (Verdict.BETTER, Verdict.WORSE):
                return f"{times(c.ratio)}× as fast as {control}"
    return ""


def _size(result: VariantResult, control: VariantResult) -> str:
    ours, theirs = (each.metrics.get("model_size") for each in (result, control))
    change = ours.median / theirs.median - 1 if ours and theirs and theirs.median else 0
    if abs(change) < 0.005:
        return ""
    return f"{percent(abs(change))} {'smaller' if change < 0 else 'larger'}"
