"""The tables of a study of replies: those that changed most, and the dose-response curve of steering."""

from collections.abc import Sequence

from lightning_amnesic.reporting import wording
from lightning_amnesic.reporting.table import Table
from lightning_amnesic.reporting.text import interval, number, percent
from lightning_amnesic.stored.results import Dose, RunResult

STEERING = (
    "Strength is a multiple of the swap, added from the prompt's last token on, or in an encoder at every word. Random "
    "is a direction of the same length. Fluency is the mean log-probability of a reply's tokens under the unedited "
    "model, and repetition the percentage of its pairs of tokens that it has had before. Where either is far from its "
    "value at strength 0, the text may be broken, so read the replies."
)


def generations_table(result: RunResult) -> Table:
    generations = result.generations or []
    records = [
        {"Prompt": each.prompt, "Before": each.before, "After": each.after}
        | {"Score before": number(each.score_before, 2), "Score after": number(each.score_after, 2)}
        for each in generations
    ]
    if not (condition := next((each.condition for each in generations), None)):
        return Table.of(
            "Continuations", records, "Greedy continuations of randomly drawn prompts, before and after erasure."
        )
    by = "lose most likelihood" if generations[0].score_before is None else "move the judge's score most"
    caption = (
        f"Greedy replies, unedited and under {wording.condition_name(condition)}. These {by}, so they are not typical."
    )
    return Table.of("The replies that changed most", records, caption)


def score_words(doses: Sequence[Dose], result: RunResult) -> str:
    is_log_odds = result.contrast is not None and not result.contrast.score
    return f"Judge's log-odds of {doses[0].output}" if is_log_odds else "Judge's score"


def steering_table(result: RunResult) -> Table | None:
    if not (doses := result.steering):
        return None
    records = [
        {
            "Strength": f"{each.strength:g}",
            "Score": number(each.score, 2),
            "Score CI": interval(each.score_interval, 2),
            "Random score": number(each.random_score, 2),
            "Beyond random": number(each.beyond_random, 2),
            "Beyond random CI": interval(each.beyond_random_interval, 2),
            "Fluency": number(each.fluency, 2),
            "Random fluency": number(each.random_fluency, 2),
            "Repetition": percent(each.repetition, 0),
            "Random repetition": percent(each.random_repetition, 0),
        }
        for each in doses
    ]
    return Table.of(f"Steering toward {doses[0].toward}", records, f"Score: {score_words(doses, result)}. {STEERING}")
