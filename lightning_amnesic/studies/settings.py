"""What each study can be asked for. These fields are its top-level flags."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from lightning_amnesic.errors import require, unknown
from lightning_amnesic.studies.conditions import CONTROLS, INTERVENTIONS


@dataclass
class StudySettings:
    """The study.

    Args:
        controls: What to set beside erasure: rand, matched, matched_move, dropout, and leace as a check on INLP; in
            `run` also selectivity, selectivity_unerased and control_task.
        interventions: Further conditions: `swap` moves each edited vector to another class, and is run unasked for a
            classifier or a choice. In `run`, also `mnestic`, which keeps only the property's subspace, and `scrub`,
            which erases at every layer in turn.
        control_seeds: How many draws of each random control.
        max_control_seeds: Where erasure clearly hurts but two or more draws cannot decide, go on to this many.
        audit: Check on held-out tokens that the property is gone. Without it the verdict is inconclusive.
        audit_mlp: Also audit with a non-linear probe.
        resamples: Bootstrap resamples behind each interval.
        figures: The figures' file formats.
    """

    controls: list[str] = field(default_factory=lambda: ["rand", "leace"])
    interventions: list[str] = field(default_factory=list)
    control_seeds: int = 3
    max_control_seeds: int = 12
    audit: bool = True
    audit_mlp: bool = False
    resamples: int = 2000
    figures: list[Literal["svg", "pdf", "png"]] = field(default_factory=lambda: ["svg", "png"])

    is_run: ClassVar[bool] = False

    def __post_init__(self) -> None:
        for kind, names, table in (
            ("control", self.controls, CONTROLS),
            ("intervention", self.interventions, INTERVENTIONS),
        ):
            known = [name for name, conditions in table.items() if self.is_run or not conditions[0].run_only]
            for name in names:
                if name not in known:
                    raise unknown(kind, name, known)
        require(self.control_seeds > 0, "--control_seeds must be 1 or more.")
        require(self.max_control_seeds > 0, "--max_control_seeds must be 1 or more.")
        require(self.resamples >= 100, "--resamples must be 100 or more.")
        require(self.audit or not self.audit_mlp, "--audit_mlp is part of the audit. Use --audit true.")


@dataclass
class RunSettings(StudySettings):
    """The study.

    Args:
        audit_others: Also measure what erasure does to the corpus's other properties.
        curve_tokens: About how many evaluation tokens the curves over INLP's rounds use; 0 for no curves. At an inner
            layer, where each round costs a pass, a tenth as many.
        examples: How many changed predictions and pairs to show, and up to four prompts to continue. With 0, the
            results hold no corpus text.
    """

    controls: list[str] = field(default_factory=lambda: ["rand", "matched", "leace", "selectivity"])
    audit_others: bool = False
    curve_tokens: int = 4000
    examples: int = 20

    is_run: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.curve_tokens >= 0 and self.examples >= 0, "--curve_tokens and --examples must be 0 or more.")
        require(self.audit or not self.audit_others, "--audit_others is part of the audit. Use --audit true.")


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
        recovery: Also probe every later layer after each erasure.
        positions: Several values of --data.edit_at, for a map of layer by position.
    """

    layers: list[int | str] | None = None
    recovery: bool = True
    positions: list[str] | None = None


SETTINGS: dict[str, type[StudySettings]] = {"run": RunSettings, "labels": LabelsSettings, "layers": LayersSettings}
ERASER_DEFAULTS: dict[str, dict[str, Any]] = {"labels": {"rounds": 60}}
"""Where a command's `--eraser` flags have other defaults than the callback's."""
