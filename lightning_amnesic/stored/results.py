"""What a study finds, as stored in `results.json`.

Accuracies are fractions, KL and losses are in nats, and a token is a word piece. Intervals are 95%.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from lightning_amnesic.errors import AmnesicError, check_version
from lightning_amnesic.runtime.files import write_atomically
from lightning_amnesic.stored import migrations

FORMAT_VERSION = 1

Interval = tuple[float, float]
SiteName = int | str
"""A site as `--model.layer` spells it. `Site.parse` reads it."""
Role = Literal[
    "control",
    "least change",
    "swap",
    "swap control",
    "held",
    "held control",
    "counterfactual",
    "counterfactual control",
    "patch",
    "patch control",
    "placebo",
]
"""What kind of edit a condition is, or which kind it is a random control for. `control` is plain erasure's."""
Outcome = Literal["used", "no evidence of use", "not encoded", "inconclusive"]
Basis = Literal["counterfactual", "association", "erasure"]
Carrier = Literal["words", "texts", "groups"]
"""What a placebo gives its random labels to."""
ProbeMeasure = Literal["explained variance"] | None
"""What a probe's figures are, where they are not accuracies."""

UNSEEN = "(unseen)"
AGREEMENT_TERMS = {"measure": "agreement with the unerased model", "heading": "Agreement"}


class Note(BaseModel):
    """Something that was left out or deserves a warning, and how often it happened."""

    code: str
    message: str
    count: int = 1


class Measured(BaseModel):
    """Holds any further measure of a task under its name, with `<name>_interval` beside it."""

    model_config = ConfigDict(extra="allow")

    def further(self) -> dict[str, tuple[float, Interval]]:
        extra = self.model_extra or {}
        return {name: (extra[name], extra[f"{name}_interval"]) for name in extra if f"{name}_interval" in extra}


class Condition(Measured):
    """The task's scores under one intervention; for a random control, the mean over its seeds.

    `about` says what it does, if reports do not know it by name. `changed` is the share of predictions that differ from
    vanilla's, and `log_odds` the fall in the finding's `contrast`. `scatter` is each measure's standard deviation over
    the seeds.
    """

    accuracy: float
    accuracy_interval: Interval | None = None
    kl: float | None = None
    kl_interval: Interval | None = None
    log_likelihood: float | None = None
    log_likelihood_interval: Interval | None = None
    changed: float | None = None
    changed_interval: Interval | None = None
    log_odds: float | None = None
    log_odds_interval: Interval | None = None
    seed_accuracies: list[float] | None = None
    scatter: dict[str, float] | None = None
    directions: int | None = None
    variance_removed: float | None = None
    epochs: int | None = None
    heldout_loss: float | None = None
    role: Role | None = None
    about: str | None = None


class Effect(Measured):
    """A paired difference between two conditions, `first` minus `second`."""

    first: str
    second: str
    accuracy: float
    accuracy_interval: Interval
    log_likelihood: float | None = None
    log_likelihood_interval: Interval | None = None
    changed: float | None = None
    changed_interval: Interval | None = None


class ProbeAccuracy(BaseModel):
    """On the evaluation tokens: INLP's first and last probe, or a converged one for a closed-form eraser."""

    majority: float
    before: float
    after: float
    measure: ProbeMeasure = None


class Erasure(BaseModel):
    """How the eraser was fitted. `complete` is false where INLP stopped before its probe met the constant."""

    method: str
    probe: str | None = None
    keep_mean: bool = False
    rounds: int = 1
    stopped: Literal[
        "majority", "loss", "no rank left", "stall", "cap", "fixed rounds", "closed form", "loaded", "own rule"
    ]
    complete: bool = True
    variance_removed: float


class ProbeScore(BaseModel):
    """Classes have the two accuracies. A number has `explained_variance`, and a standardised squared error as loss."""

    accuracy: float | None = None
    balanced_accuracy: float | None = None
    explained_variance: float | None = None
    loss: float


class ProbeCheck(BaseModel):
    """One kind of probe on held-out tokens, before and after erasure, beside the constant predictor."""

    constant: ProbeScore
    before: ProbeScore
    after: ProbeScore


class EvaluationAudit(BaseModel):
    """A probe cross-validated within the evaluation data. It fails the erasure if all of `left_interval` does.

    `carried` is the share of that probe's advantage which one trained on the eraser's tokens has there.
    """

    tokens: int
    fresh: ProbeCheck
    encoded: float
    left: float
    left_interval: Interval
    carried: float
    passed: bool


class Audit(BaseModel):
    """Whether the erasure worked, on tokens that neither fitted the eraser nor chose its last round.

    `linear` is trained on the eraser's own tokens, and `fresh` by cross-validation within the held-out ones.
    `encoded` is the share of the constant predictor's loss that a linear probe saves before erasure, and `left` the
    share of that advantage which survives it: in the held-out tokens or, if it fails there, in the `evaluation` data.
    """

    tokens: int
    linear: ProbeCheck
    fresh: ProbeCheck
    mlp: ProbeCheck | None = None
    other_properties: dict[str, ProbeCheck] = {}
    evaluation: EvaluationAudit | None = None
    encoded: float
    encoded_interval: Interval | None = None
    left: float
    passed: bool


class Holding(BaseModel):
    """What was held fixed, and the `audit` of held erasure by probes that are told the held values.

    `free` is the largest share of a contrast in the property that those values leave open.
    """

    names: list[str]
    free: float
    audit: Audit | None = None


class Contrast(BaseModel):
    """What `log_odds` speaks of: the fall in those of `output` where the property is `label`, less that of all labels.

    It is the clearest of all such pairs, and `bound` is the largest that the intervals allow for any. `spread` is the
    unerased model's standard deviation. A regression head has a `score` in place of log-odds. `left_out` is the share
    of units whose label is too rare to have a shift. Of two labels, the other is the `opposite`.
    """

    label: str
    opposite: str | None = None
    output: str
    bound: float
    spread: float
    score: bool = False
    left_out: float | None = None


class Share(BaseModel):
    """A condition's shift in log-odds, as a `share` of that `of` another."""

    of: str
    share: float
    share_interval: Interval


class Competence(BaseModel):
    """The accuracy of guessing; and the unerased model's with its classes `renamed` as suits the gold answers best."""

    chance: float
    renamed: dict[str, str] | None = None
    renamed_accuracy: float | None = None


class Association(BaseModel):
    """The root of the share of the property's variance that `name` explains: for two classes each, a correlation."""

    name: str
    strength: float
    is_task: bool = False
    held: bool = False


class Deciding(BaseModel):
    """The `condition` and the `measure` that the verdict reads, and the `smallest_effect` if the user gave one.

    A `diluted` edit has one direction for every word of a text. An `unheld` one has a whole text's label, with nothing
    held and no word from the user that nothing needs to be. In a scan, `twins` are the properties that determine this
    one, and so could not be held. The effects' intervals are corrected for the number of `tests`, if there is one.
    An edit may reach the `first_token_only` of a longer reply.
    """

    condition: str
    measure: str
    smallest_effect: float | None = None
    diluted: bool = False
    unheld: bool = False
    twins: list[str] | None = None
    tests: int | None = None
    first_token_only: bool | None = None


class Placebo(BaseModel):
    """The mean `effect` of some `draws` on the deciding measure, and the `interval` in which one more would fall."""

    carrier: Carrier
    draws: int
    effect: float | None = None
    interval: Interval | None = None


class Verdict(BaseModel):
    """`effect` is the size of the deciding one on `measure`, less the placebo's. `basis` is the kind of evidence, and
    `beyond` what was held fixed. The reasons after the first five are found only in older files.
    """

    outcome: Outcome
    reason: (
        Literal[
            "too little data",
            "like a placebo",
            "association only",
            "edit can miss",
            "out of reach",
            "erasure incomplete",
            "control as destructive",
            "erasers disagree",
            "not checked",
            "at floor",
            "only injected",
            "at chance",
            "not separable",
            "seeds disagree",
            "constant prediction",
        ]
        | None
    ) = None
    explanation: str
    measure: str | None = None
    beyond: list[str] | None = None
    basis: Basis | None = None
    effect: float | None = None
    effect_interval: Interval | None = None
    smallest_effect: float | None = None


class Sizes(BaseModel):
    """Evaluation sentences or groups, held-out units outside the commonest class, fitted units, and their width.

    A unit is what carries a label. `copies` counts the held-out tokens that were left out as copies. If
    evaluation sentences are `repeated`, each counts once. If the sample is `capped`, there was more training data,
    and if `partly_evaluated`, more evaluation data.
    With `lack_held`, some of it has no value of a held variable. `words` counts the entries of word lists that the
    counterfactuals use, with partners as one. If they are all `unchanged`, the model saw no difference.
    """

    sentences: int
    audited: int
    fitted: int
    width: int
    copies: int = 0
    grouped: bool = False
    repeated: bool | None = None
    capped: bool | None = None
    partly_evaluated: bool | None = None
    lack_held: bool | None = None
    words: int | None = None
    unchanged: bool | None = None


class Movement(BaseModel):
    """The mean share of its length by which erasure moves a `fitted` vector, and one at an edited place `elsewhere`.

    If only such places are edited and they have labels, `separated` is the share of their labels' variance that the
    property's fitted directions explain there, or 0 where that is within chance. `present` is how far apart the labels
    lie there along a swap, as a share of its length.
    """

    fitted: float
    elsewhere: float
    separated: float | None = None
    present: float | None = None


class Evidence(BaseModel):
    """All that a verdict rests on. `erased` names the property. An older file may lack any field that has a default.

    `conditions` may hold vanilla, amnesic, rand, matched, dropout, leace, control_task, selectivity,
    selectivity_withheld, selectivity_unerased, mnestic, mnestic_rand, scrubbed and scrubbed_rand. `effects` is keyed
    by its `first` condition: vanilla, each random control and control_task minus amnesic; leace minus vanilla; mnestic
    minus mnestic_rand; scrubbed_rand minus scrubbed; selectivity minus selectivity_withheld. A swap adds swap minus
    vanilla, and swap_rand minus swap. `holding` adds held minus vanilla, and held_rand and the like minus held.
    Edits off the fitted positions add `movement`, and the control matched_move. Counterfactual texts add
    counterfactual and patch, each minus vanilla, perhaps counterfactual_rand and patch_rand minus those, and `shares`.
    There are also placebo and, where gold is held, swap_total, each minus vanilla.
    Directions are `borrowed` if they were fitted at other words than those of `edit_at`. A scan and a map of patches
    have only the conditions that decide, and no `erasure`.

    `edit_at` is absent where it is `labelled`, but in a map. `reached` is the share of sentences in which an edit can
    change the score, where that is not all of them. At 0, vanilla is the only condition. In a pooled finding,
    `verdicts` counts the seeds that gave each outcome. `constant_prediction` is the one token that the unerased
    model predicts everywhere, if it does.
    """

    layer: SiteName
    classes: int
    directions: int
    probe: ProbeAccuracy | None = None
    erasure: Erasure | None = None
    conditions: dict[str, Condition]
    effects: dict[str, Effect] = {}
    audit: Audit | None = None
    erased: str | None = None
    sizes: Sizes | None = None
    edit_at: str | None = None
    reached: float | None = None
    movement: Movement | None = None
    holding: Holding | None = None
    contrast: Contrast | None = None
    competence: Competence | None = None
    copying: bool | None = None
    constant_prediction: str | None = None
    few_answers: bool | None = None
    verdicts: dict[str, int] | None = None
    shares: dict[str, Share] | None = None
    borrowed: bool | None = None
    deciding: Deciding | None = None
    placebo: Placebo | None = None


class Rate(BaseModel):
    """A subgroup's `rate`, its `gap` to another's, and the `gap_change` from vanilla's gap."""

    rate: float
    rate_interval: Interval | None = None
    gap: float | None = None
    gap_interval: Interval | None = None
    gap_change: float | None = None
    gap_change_interval: Interval | None = None


class Subgroup(BaseModel):
    """The evaluation sentences with one value of `--data.by`. Too few of them have no intervals and no effects.

    A classifier has its two rates, by class and then by condition. A gap is this subgroup's less that of `against`.
    """

    sentences: int
    tokens: int
    conditions: dict[str, Condition]
    effects: dict[str, Effect] = {}
    against: str | None = None
    positive_rate: dict[str, dict[str, Rate]] | None = None
    true_positive_rate: dict[str, dict[str, Rate]] | None = None


class Repeat(BaseModel):
    """One seed of a pooled finding, with each condition's `accuracy`."""

    seed: int
    verdict: Verdict
    accuracy: dict[str, float]


class Finding(Evidence):
    """The outcome of erasing one property at one site."""

    verdict: Verdict
    by: dict[str, Subgroup] | None = None
    repeats: list[Repeat] | None = None


class Terms(BaseModel):
    """A task's words in a report: its `aim`, its `measure` and `heading`, its `unit`, and a run that is `unmasked`."""

    aim: str
    measure: str
    heading: str = "Accuracy"
    unit: str = "tokens"
    unmasked: str = ""


class TokenCounts(BaseModel):
    """`heldout` is the part of `train` that the eraser and the head are not fitted on."""

    train: int
    heldout: int
    eval: int
    eval_sentences: int


class Study(BaseModel):
    """What every study records. `demonstration` marks results on the small, model-labelled sample.

    `commit` is the hub's for the weights, and `spacing` says how the text was tokenised. `template_date` is what a chat
    template took for today. The digests stand for the data, the property's labels, the weights, and an eraser's own
    code or file.
    `counterfactuals` says where those came from: pair, substitute, counterfactual or auto, after their flags.
    A pooled result lists its `seeds`, and its figures are their means.
    """

    as_html: ClassVar[Callable[[Any], str] | None] = None  # set by `reporting/notebook.py`
    as_text: ClassVar[Callable[[Any], str] | None] = None
    as_frame: ClassVar[Callable[[Any], Any]]

    format_version: int = FORMAT_VERSION
    property: str
    masked: bool
    backbone: str
    commit: str | None = None
    adapter: str | None = None
    adapter_commit: str | None = None
    spacing: Literal["text", "words"] | None = None
    template_date: str | None = None
    task: str
    terms: Terms = Terms(aim="for its task", measure="task accuracy")
    scored_on: str
    corpus: str
    data_digest: str | None = None
    labels_digest: str | None = None
    model_digest: str | None = None
    eraser_digest: str | None = None
    demonstration: bool = False
    counterfactuals: str | None = None
    tokens: TokenCounts
    precision: str
    seed: int
    seeds: list[int] | None = None
    associations: list[Association] | None = None
    notes: list[Note] = []
    settings: dict[str, Any] = {}
    versions: dict[str, str] = {}
    hardware: dict[str, str | int] = {}
    seconds: dict[str, float] = {}

    def save(self, path: Path) -> None:
        write_atomically(path, self.model_dump_json(indent=1, exclude_none=True) + "\n")

    def to_frame(self) -> Any:
        """A pandas DataFrame with a row for each figure, and its interval."""
        return Study.as_frame(self)

    def __str__(self) -> str:
        return Study.as_text(self) if Study.as_text else super().__str__()

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str | None:
        return Study.as_html and Study.as_html(self)


class Curve(BaseModel):
    """Accuracy on `tokens` evaluation tokens after each INLP round. Entry 0 is before any erasure.

    `probe[i]` is the accuracy of the probe trained after `i` rounds, so it has one entry fewer than `directions`.
    """

    directions: list[int]
    accuracy: list[float]
    probe: list[float] | None = None
    tokens: int


class LabelAccuracy(BaseModel):
    """Task accuracy on the tokens of one label, for each condition."""

    tokens: int
    accuracy: dict[str, float]


class Example(BaseModel):
    """A prediction that erasure changed. `left` and `right` are the words around `word`."""

    left: str
    word: str
    right: str
    label: str | None = None
    gold: str
    before: str
    after: str


class Pair(BaseModel):
    """A `text` and its counterfactual, each in parts that are by turns shared and changed, with the property's values.

    `before` and `after` are the log-odds of the finding's contrast or, if it has none, the log-likelihood.
    """

    text: list[str]
    changed: list[str]
    value: str | None = None
    changed_value: str | None = None
    before: float
    after: float


class Generation(BaseModel):
    """A prompt's greedy reply, unedited and under a `condition`, with any judge's scores."""

    prompt: str
    before: str
    after: str
    condition: str | None = None
    score_before: float | None = None
    score_after: float | None = None


class Dose(BaseModel):
    """The replies when steered `toward` a value at one `strength`, and along random directions of the same length.

    `score` is the judge's for its `output`, and `beyond_random` that less the random directions'. `fluency` is a
    token's mean log-probability under the unedited model, and `repetition` the share of repeated pairs of tokens.
    """

    strength: float
    toward: str
    output: str
    score: float
    score_interval: Interval
    fluency: float
    fluency_interval: Interval
    repetition: float
    repetition_interval: Interval
    random_score: float
    random_score_interval: Interval
    random_fluency: float
    random_fluency_interval: Interval
    random_repetition: float
    random_repetition_interval: Interval
    beyond_random: float
    beyond_random_interval: Interval


class Confusion(BaseModel):
    """`counts[i][j]`: changed predictions tagged `tags[i]` before erasure and `tags[j]` after."""

    tags: list[str]
    counts: list[list[int]]
    tagged_by: str


class RunResult(Finding, Study):
    """`amnesic run`. `curves` is keyed by amnesic, rand and control_task."""

    study: Literal["run"] = "run"
    probe: ProbeAccuracy
    erasure: Erasure
    curves: dict[str, Curve] = {}
    by_label: dict[str, LabelAccuracy] = {}
    examples: list[Example] = []
    generations: list[Generation] | None = None
    confusion: Confusion | None = None
    pairs: list[Pair] | None = None
    steering: list[Dose] | None = None


class LabelsResult(Study):
    """`amnesic labels`: each label erased against the rest."""

    study: Literal["labels"] = "labels"
    layer: SiteName
    labels: dict[str, Finding]


class Recovery(BaseModel):
    """Accuracy of a fresh probe at each layer: `unerased[j]`, and `erased[i][j]` after erasing at layer i <= j.

    Both run over the distinct layers of `LayersResult.layers`; entries with j < i are null.
    """

    probe: str
    majority: float
    unerased: list[float]
    erased: list[list[float | None]]
    measure: ProbeMeasure = None


class Estimate(BaseModel):
    """A first-order `estimate` of the deciding edit's effect in one cell of a map. No verdict reads it."""

    layer: SiteName
    edit_at: str | None = None
    estimate: float


class LayersResult(Study):
    """`amnesic layers`: one finding for each site, in rising order; in a map, all those for each position in turn.

    With `--top`, every part of a block has an entry in `estimates`, and only the largest have a finding.
    """

    study: Literal["layers"] = "layers"
    layers: list[Finding]
    recovery: Recovery | None = None
    estimates: list[Estimate] | None = None


class Ranked(BaseModel):
    """A property's `effect` on `measure`, with the other properties held and the gold answer left free.

    Where gold was held too, that effect is `beyond_gold`, and the verdict reads it. An erasure's effects are less the
    placebo's. `twins` are the properties from which it cannot be told apart.
    """

    property: str
    effect: float | None = None
    effect_interval: Interval | None = None
    beyond_gold: float | None = None
    beyond_gold_interval: Interval | None = None
    measure: str | None = None
    verdict: Verdict
    twins: list[str] | None = None


class ScanResult(Study):
    """`amnesic scan`: a finding for each property, their `ranking`, and the reason that each column was `skipped`."""

    study: Literal["scan"] = "scan"
    layer: SiteName
    ranking: list[Ranked]
    properties: dict[str, Finding]
    skipped: dict[str, str] = {}


Findings = LabelsResult | LayersResult | ScanResult
"""A study that asks several questions."""
Result = RunResult | Findings


def digests_of(study: Study) -> tuple[str | None, ...]:
    return study.data_digest, study.labels_digest, study.model_digest, study.eraser_digest


def place_of(finding: Finding | Estimate) -> str:
    return f"{finding.layer} at {finding.edit_at}" if finding.edit_at else str(finding.layer)


def findings_of(result: Result) -> dict[str, Finding]:
    """By label, by property, by `place_of`, or a run's one finding under no name."""
    if isinstance(result, ScanResult):
        return result.properties
    if isinstance(result, LayersResult):
        return {place_of(each): each for each in result.layers}
    return result.labels if isinstance(result, LabelsResult) else {"": result}


class PairedRow(BaseModel):
    """Two models' `measure` in a `condition` of a `finding`, or their effect of that `against` another."""

    finding: str
    condition: str
    against: str | None
    measure: str
    first: float
    second: float
    difference: float
    difference_interval: Interval


class Paired(BaseModel):
    """The study named `first` less the `second`. `shared` is the share of their evaluation sentences that both have."""

    first: str
    second: str
    shared: float
    differences: list[PairedRow]


def load_result(path: str | Path) -> Result:
    """Read a study's `results.json`, given that file or its folder."""
    file = Path(path) / "results.json" if Path(path).is_dir() else Path(path)
    try:
        return parse_result(file.read_bytes(), file)
    except OSError as error:
        raise AmnesicError(f"{file}: {error.strerror}. Give the folder of a finished study.") from error


def parse_result(stored: bytes, file: Path) -> Result:
    try:
        content = json.loads(stored)
    except (ValueError, RecursionError) as error:
        raise AmnesicError(f"{file} is not JSON ({error}). Give a study's folder or its results.json.") from error
    check_version(content.get("format_version") if isinstance(content, dict) else None, FORMAT_VERSION, file)
    try:
        return TypeAdapter(Annotated[Result, Field(discriminator="study")]).validate_python(migrations.result(content))
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise AmnesicError(f"{file} is damaged ({where}: {first['msg']}). Run the study again.") from error
