"""What a reader of a study's verdicts should know, beyond what was said of its data. No note changes a verdict."""

from collections.abc import Iterator, Sequence

from lightning_amnesic.data.association import INSEPARABLE, WORTH_HOLDING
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
    if first.question.edit_at or first.question.fit is None or any(note.code == "swap-unlabelled" for note in notes):
        notes = list({note.message: note for note in notes}.values())
    advice = list(data.corpus.advice)
    if data.fits and not data.request.paired:
        advice += what_to_hold(data, first.scored["vanilla"].tallies[0])
    return [*advice, *_on_model(first, associations), *notes]


def _on_question(conclusion: Conclusion) -> Iterator[Note]:
    question, fit = conclusion.question, conclusion.question.fit
    yield from (note for scored in conclusion.scored.values() for note in scored.draws.notes)
    if fit and not fit.erasure.complete:
        stopped = f"INLP stopped ({fit.erasure.stopped}) while its probe still did better than guessing"
        yield Note(code="erasure-incomplete", message=f"{stopped} on {question.name}. Erasure is incomplete.")
    if count := sum(not each.converged for each in question.rounds):
        yield Note(code="probe-unconverged", message=f"{count} of INLP's probes met their step limit.", count=count)
    if not question.eraser.is_projection:
        message = f"The eraser of {question.name} is not a projection, and the random controls are."
        yield Note(code="not-a-projection", message=f"{message} They may change the vectors more, or less.")


def _on_model(conclusion: Conclusion, associations: Sequence[Association]) -> Iterator[Note]:
    data, evidence = conclusion.question.training.data, conclusion.finding
    accuracy, competence = evidence.conditions["vanilla"].accuracy, evidence.competence
    low, high = evidence.conditions["vanilla"].accuracy_interval or (accuracy, accuracy)
    for each in associations:
        unnamed = each not in data.corpus.associations and data.answers and not (data.corpus.held or data.corpus.paired)
        if unnamed and WORTH_HOLDING <= each.strength < INSEPARABLE:
            message = (
                f"The property is correlated with {each.name} ({each.strength:.2f}), so an edit moves the answer "
                "too. To ask what it adds, give the right answer a column, and name that in --data.target for a "
                "classifier or in --data.hold for a choice."
            )
            yield Note(code="consider-holding-answer", message=message)
    if competence and competence.renamed:
        renamed = ", ".join(f"{gold} as {own}" for gold, own in competence.renamed.items())
        message = (
            f"The gold answers look permuted: the model scores {accuracy:.1%}, and {competence.renamed_accuracy:.1%} "
            f"if they are read with {renamed}. Say which class each means in --data.target_map."
        )
        yield Note(code="gold-permuted", message=message)
    if competence and not competence.renamed and low - 1e-9 <= competence.chance <= high + 1e-9:
        message = (
            f"The unedited model scores {accuracy:.1%} (95% interval {low:.1%} to {high:.1%}), and guessing scores "
            f"{competence.chance:.1%}. The verdict is about its outputs, right or wrong. Check that it suits the data."
        )
        yield Note(code="at-chance", message=message)
    if evidence.copying:
        message = (
            f"The model sees each word that it predicts, and at {accuracy:.1%} it is mostly copying, which needs no "
            "property. To ask what it uses to predict a word, give --data.masked true."
        )
        yield Note(code="copying", message=message)
