"""What each study can be asked for. These fields are its top-level flags."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from math import inf, isfinite
from numbers import Real
from typing import Any, ClassVar, Literal

from lightning_amnesic.data.scanned_columns import ALL_COLUMNS
from lightning_amnesic.data.values import as_column
from lightning_amnesic.errors import require, unknown
from lightning_amnesic.lightning.datamodule import Purpose
from lightning_amnesic.models.sites import PART_KINDS, Site
from lightning_amnesic.studies.conditions import CONTROLS, INTERVENTIONS

_NEW_TOKENS = 32


@dataclass
class StudySettings:
    """The study.

    Args:
        controls: What to set beside erasure: rand, matched, matched_move, dropout, and leace; in `run` also
            selectivity, selectivity_unerased and control_task. There `auto` is rand, matched and leace, and for word
            prediction selectivity. Every study also has a placebo, and only that bears on the verdict.
        interventions: Further conditions: `swap` moves each edited vector to another class, and is run unasked for a
            classifier or a choice. In `run`, also `mnestic`, which keeps only the property's subspace, and `scrub`,
            which erases at every layer in turn.
        control_seeds: How many draws of each random control.
        max_control_seeds: How many placebos to draw, and at least four. Where they are slow to score, four are
            drawn first, and the rest only if they could change the verdict.
        audit: Check on held-out tokens that the property was there, and is gone.
        audit_mlp: Also audit with a non-linear probe.
        resamples: Bootstrap resamples behind each interval.
        figures: The figures' file formats.
        smallest_effect: The least effect that counts as use. By default it is 0.01 nats of log-likelihood, or a shift
            of 0.1 in log-odds, or a twentieth of their standard deviation if that is less.
        judge: What scores a whole reply, which is then generated under every condition: a sequence classifier's hub
            name or folder, or module.function.
        max_new_tokens: The most tokens in a reply. By default 32.
    """

    controls: list[str] = field(default_factory=lambda: ["rand", "leace"])
    interventions: list[str] = field(default_factory=list)
    control_seeds: int = 3
    max_control_seeds: int = 20
    audit: bool = True
    audit_mlp: bool = False
    resamples: int = 2000
    figures: list[Literal["svg", "pdf", "png"]] = field(default_factory=lambda: ["svg", "png"])
    smallest_effect: float | None = None
    judge: str | None = None
    max_new_tokens: int | None = None

    is_run: ClassVar[bool] = False

    def __post_init__(self) -> None:
        for kind, names, table in (
            ("control", self.controls_for(brief=False), CONTROLS),
            ("intervention", self.interventions, INTERVENTIONS),
        ):
            known = [name for name, conditions in table.items() if self.is_run or not conditions[0].run_only]
            for name in names:
                if name not in known:
                    raise unknown(kind, name, known)
        require(self.control_seeds > 0, "--control_seeds must be 1 or more.")
        require(self.max_control_seeds > 0, "--max_control_seeds must be 1 or more.")
        least = self.smallest_effect
        require(least is None or 0 < least < inf, f"--smallest_effect is {least}. Give a number above 0.")
        require(
            self.judge is None or isinstance(self.judge, str), "The judge must be a classifier's name or a function."
        )
        require(self.judge is None or self.judge.strip(), "--judge is empty. Give it a value or leave it out.")
        length = self.max_new_tokens
        require(length is None or length > 0, f"--max_new_tokens is {length}. Give 1 or more.")
        require(self.resamples >= 100, "--resamples must be 100 or more.")
        require(self.audit or not self.audit_mlp, "--audit_mlp is part of the audit. Use --audit true.")

    def controls_for(self, brief: bool) -> list[str]:
        """What `controls` comes to. A `brief` study has few answers or is cross-fitted, and has no selectivity."""
        usual = ["rand", "matched", "leace", *["selectivity"] * (not brief)] if self.is_run else ["rand", "leace"]
        return list(dict.fromkeys(name for each in self.controls for name in (usual if each == "auto" else [each])))

    def purpose(self, site: Site) -> Purpose:
        """What the study means for its data, given `--model.layer`."""
        named = [
            *map(CONTROLS.__getitem__, self.controls_for(True)),
            *map(INTERVENTIONS.__getitem__, self.interventions),
        ]
        refits = not any(conditions[0].run_only for conditions in named)
        replies: dict[str, Any] = {"new_tokens": self.max_new_tokens or _NEW_TOKENS}
        replies["wants_replies"] = bool(self.judge or self.max_new_tokens)
        return Purpose(is_study=True, refits=refits, keeps_length=bool(site.part), at_head=site.is_head, **replies)


@dataclass
class RunSettings(StudySettings):
    """The study.

    Args:
        audit_others: Also measure what erasure does to the corpus's other properties.
        curve_tokens: About how many evaluation tokens the curves over INLP's rounds use; 0 for no curves. At an inner
            layer, where each round costs a pass, a tenth as many.
        examples: How many changed predictions and pairs to show, and up to eight replies. With 0, the results hold
            no corpus text.
        strengths: Multiples of the swap to steer every reply by, for a curve of the judge's score.
        toward: The value to steer toward. By default the one whose unedited replies the judge scores highest.
    """

    controls: list[str] = field(default_factory=lambda: ["auto"])
    audit_others: bool = False
    curve_tokens: int = 4000
    examples: int = 20
    strengths: list[float] | None = None
    toward: str | None = None

    is_run: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.curve_tokens >= 0 and self.examples >= 0, "--curve_tokens and --examples must be 0 or more.")
        require(self.audit or not self.audit_others, "--audit_others is part of the audit. Use --audit true.")
        self.toward = self.toward if self.toward is None else str(as_column(self.toward))
        if self.strengths is None:
            require(self.toward is None, "--toward says which way to steer. Add --strengths, or leave it out.")
            return
        numbers = isinstance(self.strengths, Iterable) and all(isinstance(x, Real) for x in self.strengths)
        require(
            numbers and any(self.strengths) and all(map(isfinite, self.strengths)),
            f'--strengths is {self.strengths}. Give a list of numbers that are not all 0, such as "[1, 2, 4]".',
        )
        self.strengths = list(map(float, self.strengths))
        require(self.judge, "--strengths gives a curve of a judge's score. Add --judge.")


@dataclass
class LabelsSettings(StudySettings):
    """The study.

    Args:
        labels: The labels to erase, each against the rest; by default all.
        balance: Fit on as many tokens of the rest as of the label, as the paper's code does. `leace` and
            `mean` need no balance, and take every token.
    """

    labels: list[str] | None = None
    balance: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require(isinstance(self.balance, bool), f"--balance cannot be {self.balance}. Give true or false.")


@dataclass
class LayersSettings(StudySettings):
    """The study.

    Args:
        layers: The layers to erase at, one at a time; by default all.
        recovery: Also probe every later layer after each erasure, unless a part of a block is among the sites.
        positions: Several values of --data.edit_at, for a map of layer by position.
        parts: Any of residual, attention, heads and mlp, for a map of layer by part. With counterfactuals and few
            answers it only patches, unless --interventions has swap.
        top: Estimate every part in that map by gradient, and measure only this many of the largest. Any cells of the
            residual stream are measured besides.
    """

    layers: list[int | str] | None = None
    recovery: bool = True
    positions: list[str] | None = None
    parts: list[str] | str | None = None
    top: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.parts = [self.parts] if isinstance(self.parts, str) else self.parts
        require(self.parts != [], "--parts is empty. Name residual, attention, heads or mlp, or leave it out.")
        for name in self.parts or ():
            if name not in PART_KINDS:
                raise unknown("part", name, PART_KINDS)
        require(self.top is None or self.top > 0, f"--top is {self.top}. Give 1 or more.")
        require(
            not (self.top and self.judge), "--top needs a gradient, and a judge has none. Leave out one of the two."
        )
        require(
            self.top is None or self._maps_inside,
            "--top chooses among the parts of blocks. Add heads, attention or mlp to --parts, or leave it out.",
        )

    @property
    def _maps_inside(self) -> bool:
        return any(name != "residual" for name in self.parts or ())

    def purpose(self, site: Site) -> Purpose:
        inside = self._maps_inside or any(Site.parse(name).part for name in self.layers or ())
        return (
            super()
            .purpose(site)
            ._replace(keeps_length=inside, only_patches=bool(self.parts) and not self.interventions)
        )


@dataclass
class ScanSettings(StudySettings):
    """The study. Of each property it measures only what the verdict reads, and so has no controls or interventions.

    Args:
        properties: The columns or built-in properties to rank, or `all` for every suitable column.
    """

    controls: list[str] = field(default_factory=list)
    properties: list[str] | str = "all"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.properties = [self.properties] if isinstance(self.properties, str) else list(self.properties)
        require(
            self.properties and all(isinstance(name, str) and name.strip() for name in self.properties),
            f"--properties is {self.properties}. Give a list of columns, or all.",
        )
        require(
            not (self.controls or self.interventions),
            "A scan measures only what its verdicts read. For --controls or --interventions, use `run`.",
        )

    @property
    def every(self) -> bool:
        return tuple(self.properties) == ALL_COLUMNS

    def purpose(self, site: Site) -> Purpose:
        return super().purpose(site)._replace(only_patches=True, properties=tuple(dict.fromkeys(self.properties)))


SETTINGS: dict[str, type[StudySettings]] = {
    "run": RunSettings,
    "labels": LabelsSettings,
    "layers": LayersSettings,
    "scan": ScanSettings,
}
ERASER_DEFAULTS: dict[str, dict[str, Any]] = {"labels": {"rounds": 60}, "scan": {"method": "leace"}}
"""Where a command's `--eraser` flags have other defaults than the callback's."""
