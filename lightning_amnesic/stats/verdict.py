"""The rule that turns the evidence into a verdict. docs/results.md gives it in words."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from lightning_amnesic.models.sites import EMBEDDINGS, HEAD, Site
from lightning_amnesic.stats.effects import Comparison, compare, in_role
from lightning_amnesic.stats.explanations import beside_control, chain, effect_of, held, place, points
from lightning_amnesic.stats.log_odds import LEAST_WORDS
from lightning_amnesic.stats.thresholds import LEAST_AUDITED, LEAST_ENCODED, LEAST_FREE, MOST_LEFT
from lightning_amnesic.stored.results import Audit, Evidence, Finding, Sizes, Verdict

LEAST_SENTENCES = 30
LEAST_ACCURACY = 0.02
"""An unedited model that scores less cannot do the task."""
LEAST_CARRIED = 0.25
LEAST_REACHED = 0.5
"""No evidence of use is reported only if the edit can change the score in this share of the sentences."""
_MAY_MISS = {
    HEAD: "",
    EMBEDDINGS: " If one label stands for a whole text, this edit can miss a cue in a few of its words: label those, "
    "or ask at the head.",
}
_MAY_MISS_LATER = (
    " This edit can miss a cue that lies in few of the edited words, or that earlier layers passed to others: "
    "to check, label its own words and edit at layer 0."
)
_MORE_PAIRS = "Give more or, if the data is one file, raise --data.dev_fraction."
_TOO_RARE = "Some value of the property must be in ten of them."
_NO_DIRECTION = (
    "Predictions change, though in no one direction, and nothing shows whether any other change of words would do the "
    "same. Label the words and leave out the given counterfactuals, so that words are drawn at random, with a control."
)


def _inconclusive(reason: Any, *sentences: str) -> Verdict:
    return Verdict(outcome="inconclusive", reason=reason, explanation=" ".join(sentences))


def deciding(conditions: Collection[str], few_answers: bool = False) -> list[str]:
    """Those of a study's conditions that the verdict reads: the patch, or else any swap and then one erasure."""
    if few_answers and "patch" in conditions:
        return ["patch"]
    erasure = "held" if "held" in conditions else "amnesic"  # where anything is held, plain erasure is only reported
    return [name for name in ("swap", erasure) if name in conditions]


def _swap(evidence: Evidence) -> list[Comparison]:
    return compare(evidence, "swap", "swap control")


def _erasure(evidence: Evidence) -> list[Comparison]:
    if "held" in deciding(evidence.conditions):
        return compare(evidence, "held", "held control")
    return compare(evidence, "amnesic", "control")


def swap_shows_use(evidence: Evidence) -> bool:
    return any(comparison.shows_use for comparison in _swap(evidence))


def judge(evidence: Evidence) -> Verdict:
    """The verdict, from nothing but what `results.json` holds beside it."""
    assert evidence.sizes is not None, "every study stores its sizes"
    audit = evidence.holding.audit if evidence.holding else evidence.audit
    if deciding(evidence.conditions, bool(evidence.few_answers)) == ["patch"]:
        verdict, about = _by_patch(evidence, evidence.sizes), dict[str, Any](basis="counterfactual")
    else:
        verdict = next(_unanswerable(evidence, evidence.sizes, audit), None) or _by_effects(evidence, audit)
        basis = "association" if evidence.few_answers and "swap" in evidence.conditions else "erasure"
        about = {"basis": basis, "beyond": evidence.holding.names if evidence.holding else None}
    return (_among_seeds(evidence, verdict) if evidence.verdicts else verdict).model_copy(update=about)


def _by_patch(evidence: Evidence, sizes: Sizes) -> Verdict:
    """A patch fits nothing, so no probe, audit or training sample bears on it. One threshold serves both ways."""
    measured = [effect_of(evidence, "counterfactual"), chain(evidence)]
    if sizes.unchanged:
        return _inconclusive("not checked", "Every counterfactual has its text's own tokens, so nothing was changed.")
    if sizes.words and sizes.words < LEAST_WORDS:
        measured.append("So few different words were changed that this holds for them alone, and may not for others.")
    if sizes.sentences < LEAST_SENTENCES or evidence.contrast is None:
        enough = f"A verdict needs {LEAST_SENTENCES} pairs to evaluate on, and there are {sizes.sentences}."
        return _inconclusive("too little data", *measured, enough, _MORE_PAIRS if evidence.contrast else _TOO_RARE)
    comparisons = compare(evidence, "patch", "patch control")
    shift, *_ = comparisons
    # Any change of words flips near ties, so without a control only a shift in one direction shows use.
    if shown := [each for each in comparisons if each.shows_use] or [shift] * (shift.clear and not shift.excesses):
        control = [beside_control(evidence, shown[0])] if shift.excesses else []
        return Verdict(outcome="used", explanation=" ".join([*measured, *control]), measure=shown[0].measure)
    if shift.clear:
        return _inconclusive("control as destructive", *measured, beside_control(evidence, shift))
    if (evidence.reached or 1) < LEAST_REACHED:
        return _seldom_reached(evidence)
    bound = f"in one direction through {place(evidence)} of more than {shift.limits.floor:.2g}"
    if evidence.contrast.bound > shift.limits.floor:
        words = f" and {sizes.words:,} different words" if sizes.words and sizes.words >= LEAST_WORDS else ""
        remedy = f"{sizes.sentences:,} pairs{words} neither show nor rule out a shift {bound}. Give more."
        return _inconclusive("too little data", *measured, remedy)
    if any(each.measure == "changed" and each.clear and not each.excesses for each in comparisons):
        return _inconclusive("not checked", *measured, _NO_DIRECTION)
    return Verdict(outcome="no evidence of use", explanation=" ".join([*measured, f"That rules out a shift {bound}."]))


def _seldom_reached(evidence: Evidence) -> Verdict:
    return _inconclusive(
        "out of reach",
        f"An edit here can reach the scored place in only {evidence.reached:.1%} of the sentences. "
        "Evaluate on those alone, or edit elsewhere.",
    )


def _among_seeds(evidence: Evidence, verdict: Verdict) -> Verdict:
    """What the pooled figures say stands only if most seeds say it too."""
    counts = evidence.verdicts or {}
    if verdict.outcome == "inconclusive" or 2 * counts.get(verdict.outcome, 0) > sum(counts.values()):
        return verdict
    return _inconclusive(
        "seeds disagree",
        f'Pooled, the verdict would be "{verdict.outcome}", but no more than half of the seeds give it.',
        "Give more training or evaluation data.",
    )


def _shortfalls(sizes: Sizes) -> Iterator[str]:
    if sizes.sentences < LEAST_SENTENCES:
        what = "groups" if sizes.grouped else "sentences"
        once = ", with copies counted once" * bool(sizes.repeated)
        yield f"A verdict needs {LEAST_SENTENCES} evaluation {what}, and there are {sizes.sentences}{once}."
    if sizes.audited < LEAST_AUDITED:
        copies = f", once {sizes.copies:,} tokens of repeated sentences are left out" if sizes.copies else ""
        yield (
            f"A verdict needs {LEAST_AUDITED} held-out words, texts or groups with another label than the commonest, "
            f"and there are {sizes.audited}{copies}."
        )
    if sizes.fitted < sizes.width:
        yield f"A verdict needs {sizes.width:,} labelled words or texts to fit on, and there are {sizes.fitted:,}."


def _unanswerable(evidence: Evidence, sizes: Sizes, audit: Audit | None) -> Iterator[Verdict]:
    """Only the first counts."""
    name, holding = evidence.erased, evidence.holding
    if evidence.reached == 0:
        yield _inconclusive("out of reach", "An edit here cannot reach the scored place, so nothing was measured.")
    if holding and holding.free < LEAST_FREE and sizes.fitted >= sizes.width:
        yield _inconclusive(
            "not separable",
            f"In this data {name} cannot be separated from {held(evidence, '{}')}, which leaves {holding.free:.1%} of "
            "it open. Add texts where they differ, or erase both with --data.hold [].",
        )
    if audit is None and sizes.audited:
        yield _inconclusive("not checked", "The audit was switched off, so nothing shows that the erasure worked.")
    if short := list(_shortfalls(sizes)):
        remedies = {
            "The sample holds only part of the training data, so raise --data.max_train_tokens.": sizes.capped,
            held(evidence, "Only those with a value of {} count: give the rest one, or use --data.hold []."): (
                sizes.lack_held
            ),
        }
        in_training = sizes.audited < LEAST_AUDITED or sizes.fitted < sizes.width
        yield _inconclusive("too little data", *short, *(x for x, helps in remedies.items() if helps and in_training))
    assert audit is not None
    low, high = audit.encoded_interval or (audit.encoded, audit.encoded)
    if audit.encoded < LEAST_ENCODED or low <= 0:
        yield Verdict(
            outcome="not encoded",
            explanation=f"A linear probe hardly reads {name} here{held(evidence, ', beyond {}')}: it saves "
            f"{audit.encoded:.1%} of the loss (95% interval {low:.1%} to {high:.1%}). It may still be encoded "
            "non-linearly, or elsewhere.",
        )
    if evidence.constant_prediction is not None:
        yield _inconclusive(
            "constant prediction",
            f"The unerased model predicts {evidence.constant_prediction!r} for every text, which shows nothing of what "
            "it uses. If a chat template opens each reply so, switch that off in --data.template_args. Otherwise score "
            "other words, or give a choice with --data.foil.",
        )
    vanilla, competence = evidence.conditions["vanilla"], evidence.competence
    scores = f"The unerased model scores {vanilla.accuracy:.1%}"
    measured = effect_of(evidence, (_swap(evidence) or _erasure(evidence))[0].edit)
    if competence and competence.renamed:
        yield _inconclusive("at chance", f"{scores}, and the gold labels look permuted. Check --data.target.", measured)
    if vanilla.accuracy < LEAST_ACCURACY:
        remedy = "Score words that it can predict, with --data.score_at, or give it a choice, with --data.foil."
        yield _inconclusive("at floor", f"{scores}, so it cannot do this task.", remedy, measured)
    low, high = vanilla.accuracy_interval or (vanilla.accuracy, vanilla.accuracy)
    if competence and low - 1e-9 <= competence.chance <= high + 1e-9:
        guessing = f"(95% interval {low:.1%} to {high:.1%}), and guessing scores {competence.chance:.1%}."
        yield _inconclusive("at chance", scores, guessing, "Check that the model suits the data.", measured)


def _used(evidence: Evidence, comparison: Comparison) -> Verdict:
    besides = held(evidence, " beyond {}")
    relies = f"The model relies on what linearly encodes {evidence.erased} here{besides}, for that or for something"
    sentences = (
        effect_of(evidence, comparison.edit),
        beside_control(evidence, comparison),
        f"{relies} correlated with it.",
    )
    return Verdict(outcome="used", explanation=" ".join(sentences), measure=comparison.measure)


def _only_injected(evidence: Evidence, swap: Sequence[Comparison]) -> Verdict | None:
    """A swap moves by the whole of the fitted difference, also at words that hold little or none of it."""
    moved, name, clear = evidence.movement, evidence.erased, [comparison for comparison in swap if comparison.clear]
    if not (moved and clear):
        return None
    if moved.separated == 0:
        cause = f"its direction does not tell the values of {name} apart"
    elif moved.present is not None and not any(comparison.clear_at(moved.present) for comparison in clear):
        cause = f"the values of {name} differ by only {max(moved.present, 0):.0%} of its length"
    else:
        return None
    return _inconclusive(
        "only injected",
        f"A swap changes the answer, but at the edited words {cause}, so it may only add what was not there.",
        "Fit on words like the edited ones.",
    )


def _by_effects(evidence: Evidence, audit: Audit | None) -> Verdict:
    assert audit is not None, "a study with no audit is unanswerable"
    name, swap, erasure = evidence.erased, _swap(evidence), _erasure(evidence)
    if verdict := _only_injected(evidence, swap):
        return verdict
    # A swap owes nothing to the eraser, so a failed audit spares it, unless the data has other directions altogether.
    foreign = audit.evaluation and not audit.evaluation.passed and audit.evaluation.carried < LEAST_CARRIED
    if not foreign and (shown := [comparison for comparison in swap if comparison.shows_use]):
        return _used(evidence, shown[0])
    main = effect_of(evidence, (swap or erasure)[0].edit)
    # Where a swap gives the signed effect, erasure can add only the harm of what else it removes. Its audit still
    # shows whether the fitted directions are those of the evaluation data.
    signed = any(comparison.measure == "log_odds" for comparison in swap)
    if not (audit.evaluation if signed and audit.evaluation else audit).passed:
        # Held erasure is the same whichever eraser was chosen, and a closed form leaves nothing on its own sample.
        other = ", or use --eraser.method leace" * (not evidence.holding and evidence.erasure.stopped != "closed form")
        more = "Raise --data.max_train_tokens" if evidence.sizes and evidence.sizes.capped else "Fit on more data"
        where, left, remedy = "held-out data", audit.left, more + other
        if audit.evaluation and not audit.evaluation.passed:
            where, left, remedy = "the evaluation data", audit.evaluation.left, "Fit on text like it"
        keeps = f"a linear probe on {where} keeps {left:.0%} of its advantage, where {MOST_LEFT:.0%} is allowed."
        return _inconclusive("erasure incomplete", main, f"But after erasure {keeps}", f"{remedy}.")
    if not signed and (verdict := _by_erasure(evidence, erasure)):
        return verdict
    if (evidence.reached or 1) < LEAST_REACHED:
        return _seldom_reached(evidence)
    copying = " It sees the words that it predicts, and may be copying them." if evidence.copying else ""
    missed = _MAY_MISS.get(Site.parse(evidence.layer), _MAY_MISS_LATER) if signed else ""
    limit = held(evidence, "That is no evidence of use beyond {0}, though the model may use it to work out {0}. ")
    return _left_open(evidence, swap) or Verdict(
        outcome="no evidence of use",
        explanation=f"A linear probe reads {name} here. {main} {limit}The model may still use it non-linearly, or "
        f"elsewhere.{copying}{missed}",
    )


def _by_erasure(evidence: Evidence, erasure: Sequence[Comparison]) -> Verdict | None:
    if not erasure[0].excesses:
        return _inconclusive("not checked", "No random control was run, so a drop could come from any lost direction.")
    # INLP's later rounds drift into whatever varies most, the task's own directions included. No random control does.
    checks = [] if evidence.holding else [compare(evidence, each.first) for each in in_role(evidence, "least change")]
    for i, comparison in enumerate(erasure):
        spared = [each[i] for each in checks if not each[i].clear or each[i].sign != comparison.sign]
        if (
            comparison.clear
            and not comparison.matched
            and spared
            and (comparison.shows_use or comparison.measure == "accuracy")
        ):
            return _inconclusive(
                "erasers disagree",
                effect_of(evidence, comparison.edit),
                f"LEACE, which removes it with the least change, does not: it moves that measure by "
                f"{points(spared[0].size)}. The effect may come from the further directions that were removed.",
            )
        if comparison.shows_use:
            return _used(evidence, comparison)
    return _left_open(evidence, erasure)


def _left_open(evidence: Evidence, comparisons: Sequence[Comparison]) -> Verdict | None:
    for comparison in comparisons:
        sentences = effect_of(evidence, comparison.edit), beside_control(evidence, comparison)
        # Near ties flip under any edit, and a rise in accuracy is no damage.
        if comparison.matched and (comparison.measure == "log_odds" or comparison.sign < 0):
            can_spare = comparison.edit == "amnesic" and evidence.directions > max(evidence.classes - 1, 1)
            remedy = ["An eraser that removes fewer directions may tell them apart."] * can_spare
            return _inconclusive("control as destructive", *sentences, "So any such edit may do the harm.", *remedy)
        # Accuracy cannot move unless predictions change. So where those are measured too, only they must be ruled out.
        if not comparison.ruled_out and (comparison.measure != "accuracy" or comparison is comparisons[-1]):
            return _inconclusive("too little data", *sentences, _too_few(evidence, comparison))
    return None


def _too_few(evidence: Evidence, comparison: Comparison) -> str:
    assert evidence.sizes is not None
    sizes, draws = evidence.sizes, len(evidence.conditions[comparison.closest.control].seed_accuracies or [0])
    counts = f"{sizes.sentences:,} evaluation {'groups' if sizes.grouped else 'sentences'}"
    if evidence.verdicts:
        seeds = sum(evidence.verdicts.values())
        return f"{counts} and {seeds} seeds neither show nor rule out an effect. Give more of either."
    if comparison.measure == "log_odds":
        counts += f" and {sizes.fitted:,} labelled words or texts to fit on"
        return f"{counts} neither show nor rule out an effect. Give more of either."
    remedy = "Evaluate on more text, or raise --control_seeds and --max_control_seeds."
    return f"{counts} and {draws} draws of the control neither show nor rule out an effect. {remedy}"


def more_draws_may_decide(finding: Finding) -> bool:
    """Whether all that is open is a comparison with the random controls."""
    reason, swap = finding.verdict.reason, _swap(finding)
    if finding.verdict.basis == "counterfactual" or finding.sizes is None or any(_shortfalls(finding.sizes)):
        return False
    if reason == "too little data" and finding.contrast and swap:
        return swap[0].ruled_out or any(comparison.clear for comparison in swap)
    if reason == "control as destructive":
        return any(comparison.matched and comparison.measure == "log_odds" for comparison in swap)
    open_to_draws = {"too little data": [*swap, *_erasure(finding)], "erasure incomplete": swap}
    return any(comparison.clear for comparison in open_to_draws.get(reason or "", ()))
