"""`amnesic scan`: many properties from one encoding and one regression, each with the others held."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from lightning_amnesic.data.record import shown
from lightning_amnesic.data.sentence import Scan, Scanned
from lightning_amnesic.edits.closed_form import leace
from lightning_amnesic.errors import AmnesicError, require
from lightning_amnesic.lightning.study_data import StudyData
from lightning_amnesic.models.sites import Site
from lightning_amnesic.stats.explanations import in_words
from lightning_amnesic.stats.measures import LOG_ODDS
from lightning_amnesic.stats.ranking import ranking
from lightning_amnesic.stats.verdict import UNHELD
from lightning_amnesic.stored.folder import safe_name
from lightning_amnesic.stored.results import Note, ScanResult
from lightning_amnesic.studies.evaluation import Evaluator
from lightning_amnesic.studies.findings import Conclusion
from lightning_amnesic.studies.joint import Frame
from lightning_amnesic.studies.kind import Protocols, StudyKind
from lightning_amnesic.studies.movement import at_position
from lightning_amnesic.studies.plan import Plan
from lightning_amnesic.studies.protocol import Protocol, corrected, protocols
from lightning_amnesic.studies.questions import Question
from lightning_amnesic.studies.training import Training

# What is said of a property's own counterfactuals. The rest of its notes would repeat the frame's, or be of no use.
_OWN_NOTES = ("no-counterfactual", "large-pair", "counterfactuals-left-out", "items-left-out")


class ScanStudy(StudyKind):
    result_type = ScanResult

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self.frames: dict[int, Frame] = {}
        self.skipped: dict[str, str] = {}

    @property
    def scan(self) -> Scan:
        scan = self.plan.read().scan
        assert scan is not None
        return scan

    def sites(self) -> list[Site]:
        require(self.plan.callback.saved is None, "`scan` fits each property's directions. Leave out --eraser.path.")
        self.skipped |= self.scan.skipped
        return [self.plan.site]

    def protocols(self, sites: Sequence[Site]) -> Protocols:
        (site,), plan, samples = sites, self.plan, []
        for name, each in self.scan.properties.items():
            try:
                samples.append(self._data(name, each, site))
            except AmnesicError as error:
                require(plan.settings.every, f"{shown(name)} cannot be scanned. {error}")
                self.skipped[name] = str(error)
        require(samples, f"No column can be scanned at {site.in_words}. {next(reversed(self.skipped.values()), '')}")
        found = {}
        for data in samples:
            own = protocols(data, sites, plan.settings, plan.callback.fitter, lean=True)[site]
            twins = list(self.scan.properties[data.request.property].twins) if data.fits else []
            own = replace(own, deciding=own.deciding.model_copy(update={"twins": twins or None}))
            named = own.obstacle not in (None, UNHELD)
            found[data] = {site: replace(own, obstacle=f"{data.request.property}: {own.obstacle}") if named else own}
        return corrected(found)

    def _data(self, name: str, scanned: Scanned, site: Site) -> StudyData:
        datamodule, frame = self.plan.datamodule, self._frame(name, scanned, site)
        data = datamodule.of_property(name, scanned.corpus, site, frame.data.drawn if frame else None)
        data.check_reach(site)
        self.notes += [
            note.model_copy(update={"message": f"{name}: {note.message}"})
            for note in data.notes
            if note.code in _OWN_NOTES and note not in datamodule.bound.notes
        ]
        if not data.fits:
            return replace(data, notes=())
        if frame is None or data.request.counterfactuals:
            raise AmnesicError("Its counterfactuals give no shift, since texts have several labels. Use `run` on it.")
        return frame.joined_by(replace(data, notes=()))

    def _frame(self, name: str, scanned: Scanned, site: Site) -> Frame | None:
        if scanned.frame and id(scanned.frame) not in self.frames:
            datamodule, is_first = self.plan.datamodule, scanned.frame.train is self.plan.read().train
            data = datamodule.bound if is_first else datamodule.of_property(name, scanned.frame, site)
            self.frames[id(scanned.frame)] = Frame(data, site)
        return self.frames.get(id(scanned.frame))

    def questions(self, training: Training, protocol: Mapping[Site, Protocol]) -> list[Question]:
        ((site, own),), data = protocol.items(), training.data
        name = data.request.property
        key = f"property-{list(self.scan.properties).index(name)}-{safe_name(name)}"
        if not data.fits:
            return [Question.unfitted(training, key, name, site, data.sample(site))]
        frame = self.frames[id(self.scan.properties[name].frame)]
        with training.folder.timed("encoding"):
            frame.data.encode([site])
            if site.is_head:
                data.encode([site], [data.scored.dev])
        first, *rest = (Question.unfitted(training, key, name, site, x.whole, x) for x in frame.adjustments(data))
        if own.deciding.measure != LOG_ODDS.name:  # an erasure that does nothing rules out use only after an audit
            first = replace(first, eraser=leace(first.train.moments).shared(data.ranks))
        return at_position([replace(first, other_folds=rest)], data)

    def evaluator(self, training: Training, sites: Sequence[Site]) -> Evaluator:
        number = list(self.scan.properties).index(training.data.request.property)
        evaluator = super().evaluator(training, sites)
        is_quick = evaluator.cached and training.data.answers is not None  # quicker to score again than to keep
        return replace(evaluator, name=None if is_quick else f"tallies-{number}")

    def fields(self, conclusions: Sequence[Conclusion], training: Training) -> dict[str, Any]:
        findings = {conclusion.question.name: conclusion.finding for conclusion in conclusions}
        for reason in dict.fromkeys(self.skipped.values()):
            names = [name for name, own in self.skipped.items() if own == reason]
            self.notes.append(
                Note(code="column-skipped", message=f"The scan skips {', '.join(names)}. {reason}", count=len(names))
            )
        return {
            "property": in_words(list(findings)),
            "layer": self.plan.site.name,
            "properties": findings,
            "ranking": ranking(findings),
            "skipped": self.skipped,
            "associations": None,
        }
