"""What a reader of a study's verdicts should know, beyond what was said of its data. No note changes a verdict."""

from collections.abc import Iterator, Sequence

from lightning_amnesic.data.association import INSEPARABLE, WORTH_HOLDING
from lightning_amnesic.data.positions import LABELLED
from lightning_amnesic.stats.verdict import swap_shows_use
from lightning_amnesic.stored.results import Association, Note
from lightning_amnesic.studies.associations import what_to_hold
from lightning_amnesic.studies.findings import Conclusion
from lightning_amnesic.studies.movement import movement_notes


def notes_on(conclusions: Sequence[Conclusion], associations: Sequence[Association]) -> list[Note]:
    first = conclusions[0]
    data = first.question.training.data
    notes = [note for conclusion in conclusions for note in _on_question(conclusion)]
    for position in dict.fromkeys(conclusion.question.data for conclusion in conclusions):
        here = [conclusion.question for conclusion in conclusions if conclusion.question.data is position]
        notes += movement_notes(position, [(each.site, each.movement) for each in here])
    # Each of a map's positions would repeat what is true of an eraser, and each layer what is true of a position.
    if first.question.edit_at or any(note.code == "swap-unlabelled" for note in notes):
        notes = list({note.message: note for note in notes}.values())
    advice = list(data.corpus.advice)
    if not data.request.paired:
        advice += what_to_hold(data, first.scored["vanilla"].tallies[0])
    return [*advice, *_on_model(first, associations), *notes, *_on_side_effects(conclusions)]


def _on_question(conclusion: Conclusion) -> Iterator[Note]:
    question, fit = conclusion.question, conclusion.question.fit
    yield from (note for scored in conclusion.scored.values() for note in scored.draws.notes)
    yield from conclusion.notes
    if not fit.erasure.complete:
        stopped = f"INLP stopped ({fit.erasure.stopped}) with its probe above the constant predictor"
        yield Note(code="erasure-incomplete", message=f"{stopped} on {question.name}. Erasure is incomplete.")
    if count := sum(not each.converged for each in fit.rounds):
        yield Note(code="probe-unconverged", message=f"{count} of INLP's probes met their step limit.", count=count)
    if not question.eraser.is_projection:
        message = f"The eraser of {question.name} is not a projection, and the random controls are."
        yield Note(code="not-a-projection", message=f"{message} They may change the vectors more, or less.")


def _on_side_effects(conclusions: Sequence[Conclusion]) -> Iterator[Note]:
    unchecked = sum(
        finding.verdict.outcome == "used"
        and finding.verdict.basis != "counterfactual"
        and not swap_shows_use(finding)
        and not finding.holding
        and all(condition.role != "least change" for condition in finding.conditions.values())
        for finding in (conclusion.finding for conclusion in conclusions)
    )
    if unchecked and not conclusions[0].question.training.callback.fitter.minimal:
        message = (
            "This eraser may also remove directions that the property does not need, and they alone can give the "
            'verdict "used". Add leace to --controls to check.'
        )
        yield Note(code="side-effects-unchecked", message=message, count=unchecked)


def _on_model(conclusion: Conclusion, associations: Sequence[Association]) -> Iterator[Note]:
    data, evidence = conclusion.question.training.data, conclusion.finding
    accuracy, competence = evidence.conditions["vanilla"].accuracy, evidence.competence
    for each in associations:
        unnamed = each not in data.corpus.associations and data.answers and not (data.corpus.held or data.corpus.paired)
        if unnamed and WORTH_HOLDING <= each.strength < INSEPARABLE:
            message = (
                f"The property goes with {each.name} ({each.strength:.2f}), so an edit moves the answer too. To ask "
                "what it adds, give the right answer a column, and name that in --data.target for a classifier or "
                "in --data.hold for a choice."
            )
            yield Note(code="consider-holding-answer", message=message)
    if competence and competence.renamed:
        renamed = ", ".join(f"{gold} as {own}" for gold, own in competence.renamed.items())
        message = (
            f"The gold labels look permuted: the model scores {accuracy:.1%}, and {competence.renamed_accuracy:.1%} "
            f"if they are read with {renamed}. Give --data.target the model's own names for its classes."
        )
        yield Note(code="gold-permuted", message=message)
    at_every_word = data.request.labels_texts and data.fitted_at in (None, LABELLED)
    if evidence.contrast and not conclusion.question.site.is_head and at_every_word:
        message = (
            "At an inner layer, a whole text's label gives one direction for all of its words, which understates a cue "
            "that sits in a few. Label those words alone, or ask at the head."
        )
        yield Note(code="diluted-edit", message=message)
    if evidence.copying:
        message = (
            f"The model sees each word that it predicts, and at {accuracy:.1%} it is mostly copying, which needs no "
            "property. To ask what it uses to predict a word, give --data.masked true."
        )
        yield Note(code="copying", message=message)
