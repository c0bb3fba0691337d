"""Which conditions a study runs and why, and which of them decide. It is settled before anything is encoded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lightning_amnesic.data.positions import ALL, KEYWORDS, LABELLED, SCORED
from lightning_amnesic.edits.fitting import Fitter
from lightning_amnesic.errors import require
from lightning_amnesic.lightning.study_data import StudyData
from lightning_amnesic.models.sites import Site
from lightning_amnesic.stats.measures import LOG_ODDS, MEASURES
from lightning_amnesic.stats.verdict import UNHELD, shortfall
from lightning_amnesic.stored.results import Deciding, Note
from lightning_amnesic.studies.conditions import CONTROLS, INTERVENTIONS
from lightning_amnesic.studies.conditions.condition import Condition, Draws
from lightning_amnesic.studies.conditions.controls import LEACE, MATCHED_MOVE
from lightning_amnesic.studies.conditions.counterfactuals import COUNTERFACTUAL, PATCH, SAME_CLASS, SAME_CLASS_PATCH
from lightning_amnesic.studies.conditions.erasure import AMNESIC, HELD, VANILLA, held_control
from lightning_amnesic.studies.conditions.placebo import placebo_for
from lightning_amnesic.studies.conditions.selectivity import FINE_TUNED
from lightning_amnesic.studies.conditions.swap import SWAP, TOTAL_SWAP, unlabelled_pieces
from lightning_amnesic.studies.cross_fitting import drawn
from lightning_amnesic.studies.movement import unfitted_positions
from lightning_amnesic.studies.questions import Question, control_seeds
from lightning_amnesic.studies.settings import StudySettings
from lightning_amnesic.tasks.units import group_numbers


@dataclass(frozen=True)
class Protocol:
    """The conditions at one site and position, each with the reason that it runs, and what the verdict reads.

    `notes` say what was left out, and an `obstacle` why no verdict can come of it.
    """

    reasons: dict[Condition, str]
    deciding: Deciding
    notes: Sequence[Note] = ()
    obstacle: str | None = None

    def draw(self, question: Question, controls: int) -> dict[Condition, Draws]:
        """Each condition's edits but the placebo's, with so many draws of `controls`. Heads are fine-tuned here."""
        conditions = (each for each in self.reasons if each.role != "placebo")
        return {each: draws for each in conditions if (draws := drawn(each, question, control_seeds(controls)))}

    @property
    def edit(self) -> Condition | None:
        """The condition that decides, unless the site is out of reach."""
        return next((each for each in self.reasons if each.name == self.deciding.condition), None)

    def placebos(self, question: Question, count: int) -> dict[Condition, Draws]:
        """There are none for an edit that could not be fitted."""
        if self.deciding.condition in (HELD.name, SWAP.name) and not question.separable:
            return {}
        conditions, seeds = (x for x in self.reasons if x.role == "placebo"), control_seeds(count)
        return {each: draws for each in conditions if (draws := drawn(each, question, seeds))}

    def __str__(self) -> str:
        decides = f" It decides, by {MEASURES[self.deciding.measure].words}."
        lines = [f"{x.name}: {why}{decides * (x.name == self.deciding.condition)}" for x, why in self.reasons.items()]
        return "\n".join([*lines, *filter(None, [self.obstacle])])


def protocols(
    data: StudyData, sites: Sequence[Site], settings: StudySettings, fitter: Fitter, lean: bool = False
) -> dict[Site, Protocol]:
    """A site matters only by whether attention follows it. A `lean` protocol has only what the verdict reads."""
    depth = data.backbone.depth
    one_of_each = {site.is_final(depth): site for site in sites}
    by_kind = {kind: _protocol(data, x, settings, fitter, lean or not data.fits) for kind, x in one_of_each.items()}
    return {site: by_kind[site.is_final(depth)] for site in sites}


def corrected(protocols: Mapping[StudyData, Mapping[Site, Protocol]]) -> dict[StudyData, dict[Site, Protocol]]:
    """The same protocols, with intervals that are corrected for the number of those that can give a verdict."""
    tests = sum(bool(data.reached(site)) for data, by_site in protocols.items() for site in by_site)
    update = {"tests": tests if tests > 1 else None}
    return {
        data: {site: replace(own, deciding=own.deciding.model_copy(update=update)) for site, own in by_site.items()}
        for data, by_site in protocols.items()
    }


def _protocol(data: StudyData, site: Site, settings: StudySettings, fitter: Fitter, lean: bool) -> Protocol:
    interventions, alone = _interventions(data, settings), replace(VANILLA, against=None)
    if not data.reached(site):
        nothing = {alone: "No edit here can reach the scored place."}
        return Protocol(nothing, _deciding(data, site, settings, AMNESIC if data.fits else PATCH))
    held = data.corpus.held
    changed, notes = _counterfactuals(data, site) if data.request.counterfactuals else ({}, [])

    # The highest evidence that the data allows.
    if changed and data.has_shift:
        edit = PATCH
    elif SWAP in interventions and data.has_shift:
        edit = SWAP
    else:
        edit = HELD if held else AMNESIC if fitter.least_change and not lean else LEACE

    if lean:
        reasons = {alone: "Every study scores the unedited model.", **changed}
        reasons |= {SWAP: interventions[SWAP]} if edit == SWAP else {}
    else:
        controls, left_out = _controls(data, site, settings, fitter.minimal)
        reasons, notes = _usual(data, controls) | changed | interventions | controls, [*left_out, *notes]
    reasons.setdefault(edit, "It erases the property with the least change.")
    if SWAP in reasons and any(each.gold for each in held):
        reasons[TOTAL_SWAP] = "It is the swap with the gold answer left free."
    reasons[placebo_for(edit)] = f"It is {edit.name}, for meaningless labels."
    deciding, groups = _deciding(data, site, settings, edit), len(np.unique(group_numbers(data.units)))
    obstacle = shortfall(groups, data.corpus.dev[0].group is not None) or (
        UNHELD if deciding.unheld and all(each.scanned for each in held) else None
    )
    return Protocol(reasons, deciding, notes, obstacle)


def _usual(data: StudyData, controls: Mapping[Condition, str]) -> dict[Condition, str]:
    reasons = {VANILLA: "Every study scores the unedited model.", AMNESIC: "Every study erases the property."}
    reasons |= {each: why for each, why in controls.items() if not each.run_only}
    if held := " and ".join(variable.name for variable in data.corpus.held):
        reasons[HELD] = f"--data.hold holds {held}. By default it holds a classifier's gold answer."
        reasons |= {
            held_control(each): f"It is {each.name}, for held erasure." for each in controls if each.role == "control"
        }
    return reasons


def _deciding(data: StudyData, site: Site, settings: StudySettings, edit: Condition) -> Deciding:
    corpus, request = data.corpus, data.request
    everywhere = request.labels_texts and data.fitted_at in (None, LABELLED, ALL) and not data.sample(site).train.pooled
    # A column of positions says which words the label is about.
    of_texts = corpus.of_texts and (data.fitted_at is None or data.fitted_at in KEYWORDS)
    # What is held unasked may not be what matters.
    held = [each for each in corpus.held if not (each.scanned or (each.gold and corpus.gold_found))]
    spares_replies = data.task.reply_tokens > 1 and request.edit_at not in (ALL, SCORED)
    return Deciding(
        condition=edit.name,
        measure=(LOG_ODDS if edit in (PATCH, SWAP) else data.task.deciding).name,
        smallest_effect=settings.smallest_effect,
        diluted=everywhere and (not site.is_head or request.scores_elsewhere()),
        unheld=edit != PATCH and of_texts and not (corpus.paired or corpus.holds_nothing or held),
        first_token_only=(spares_replies and site.is_final(data.backbone.depth)) or None,
    )


def _counterfactuals(data: StudyData, site: Site) -> tuple[dict[Condition, str], list[Note]]:
    reasons = {COUNTERFACTUAL: "The texts have counterfactuals.", PATCH: "It is their effect through this site."}
    if data.versions.has_control:
        reasons |= dict.fromkeys(
            (SAME_CLASS, SAME_CLASS_PATCH), "Words were drawn at random, so it draws the same class."
        )
    spliced = 0 if site.is_head else data.versions.spliced(data.task.scoring_mask)
    if not spliced or data.versions.patched_whole:
        return reasons, []
    message = (
        f"In {spliced:,} texts, the changed words have another number of tokens than the original ones. The patch "
        "puts in all of them, and does not shift the position embeddings of the later tokens."
    )
    return reasons, [Note(code="patch-spliced", message=message, count=spliced)]


def _controls(
    data: StudyData, site: Site, settings: StudySettings, minimal: bool
) -> tuple[dict[Condition, str], list[Note]]:
    named, notes = [name for name in CONTROLS if name in settings.controls_for(data.is_brief)], []
    # Items to evaluate on may have columns that the corpus to fit on lacks.
    if (
        data.apart
        and not len(data.scored.heldout)
        and (untrained := [x for x in named if CONTROLS[x][0] in FINE_TUNED])
    ):
        named = [name for name in named if name not in untrained]
        message = (
            f"The training data has no positions or foils to fine-tune on, so {' and '.join(untrained)} was left out."
        )
        notes.append(Note(code="no-selectivity", message=message))
    controls = _explained(CONTROLS, {name: f"--controls has {name}." for name in named})
    if minimal:  # as a control, LEACE is there for an eraser that may remove more than the property
        controls.pop(LEACE, None)
    # Off its own vectors an eraser may move them far more than a random subspace can.
    as_in_paper = data.all_labelled and not data.request.is_narrow()
    if not as_in_paper and any(each.role == "control" for each in controls) and unfitted_positions(data, site).passes:
        controls.setdefault(MATCHED_MOVE, "The eraser meets vectors unlike those that it was fitted on.")
    return controls, notes


def _interventions(data: StudyData, settings: StudySettings) -> dict[Condition, str]:
    reasons = {name: f"--interventions has {name}." for name in settings.interventions}
    unlabelled, edited = unlabelled_pieces(data)
    if SWAP.name in reasons:
        require(
            unlabelled < edited or not edited,
            f"A swap needs to know each vector's class, and no word at {data.request.edit_at} has, or stands in "
            "a sentence with, one of the training data's. Give it one, or leave swap out of --interventions.",
        )
    elif data.swaps_by_default and unlabelled < edited:
        reasons[SWAP.name] = "The task has few answers, so a swap gives the size and the sign of the effect."
    return _explained(INTERVENTIONS, reasons)


def _explained(table: Mapping[str, Sequence[Condition]], reasons: Mapping[str, str]) -> dict[Condition, str]:
    """The conditions of each name in `reasons`. A name's first condition may bring a control of its own."""
    chosen = [(reasons[name], table[name]) for name in table if name in reasons]
    return {each: f"It is set beside {own[0].name}." if i else why for why, own in chosen for i, each in enumerate(own)}
