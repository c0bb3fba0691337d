"""The product beside a plain baseline, on BERT-base and UD English EWT."""

import argparse
import logging
import shutil
import statistics
import subprocess
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from concept_erasure import LeaceEraser
from safetensors.numpy import load_file, save_file

from benchmarks import baseline, encoding, items, position_map, precision
from benchmarks.measuring import amnesic, in_turns, measure, python, row, scores
from lightning_amnesic import AmnesicDataModule, AmnesicModule, Eraser
from lightning_amnesic.__main__ import keep_freed_memory
from lightning_amnesic.edits.audit import AuditRows, LinearProbes, audit_with
from lightning_amnesic.edits.closed_form import leace
from lightning_amnesic.edits.fitters import fitter_of
from lightning_amnesic.edits.fitting import Method, fit_with
from lightning_amnesic.edits.rows import Rows
from lightning_amnesic.lightning.curves import CurvesModule
from lightning_amnesic.lightning.study_data import StudyData
from lightning_amnesic.lightning.trainers import quiet_lightning
from lightning_amnesic.models.cache import encode
from lightning_amnesic.models.sites import HEAD
from lightning_amnesic.runtime.provenance import hardware
from lightning_amnesic.runtime.ranks import Ranks
from lightning_amnesic.studies.adjustment import Adjustment

PARTS = (
    "help",
    "encoding",
    "causal",
    "map",
    "cold",
    "masks",
    "placebo",
    "held",
    "items",
    "erasers",
    "curves",
    "precision",
    "scale",
    "ranks",
)
CAUSAL = ("openai-community/gpt2", "EleutherAI/pythia-70m")
RELEASE = "3d86ad8"


@dataclass
class Bench:
    root: str | None
    repeats: int
    long_repeats: int
    model: str
    device: torch.device
    rivals: str | None

    def data(self, precision: Any = "auto", model: str | None = None, **settings: Any) -> StudyData:
        settings |= {} if self.device.type == "cpu" else {"batch_size": 16384}
        data = AmnesicDataModule(corpus="ud-english-ewt", root=self.root, **{"masked": False, **settings})
        return data.bind(
            AmnesicModule(model or self.model, precision=precision).backbone, HEAD, Ranks(device=self.device)
        )

    def command(self, out: Path, *flags: object, **how: Any) -> Any:
        """A whole `amnesic run` process with an empty cache."""
        corpus = ["--data.corpus", "ud-english-ewt", *(["--data.root", self.root] if self.root else [])]
        return amnesic("run", out, *corpus, "--model.backbone", self.model, "--data.masked", "false", *flags, **how)

    def help(self) -> None:
        ours = measure(partial(python, ["-m", "lightning_amnesic", "run", "--help"]), self.repeats)
        row(f"`amnesic run --help`, {len(ours.value.splitlines())} lines", f"{ours.seconds:.2f} s", "", "")

    def encoding(self) -> None:
        for masked, name in ((False, "Non-masked"), (True, "Masked")):
            encoding.compare(
                name,
                self.data(masked=masked, mask_every=None, max_train_tokens=self.filling, max_eval_tokens=1),
                self.repeats,
            )

    def causal(self) -> None:
        for model in CAUSAL:
            data = self.data(model=model, max_train_tokens=self.filling, max_eval_tokens=1)
            encoding.compare(model.partition("/")[2], data, self.repeats)

    @property
    def filling(self) -> int:
        """Enough tokens for the device's batches."""
        return 5000 if self.device.type == "cpu" else 100_000

    def masks(self) -> None:
        """The same training tokens, masked together and one by one."""
        samples = [
            self.data(masked=True, mask_every=each, max_train_tokens=600, max_eval_tokens=1) for each in (7, None)
        ]
        shards = [list({x.shard.digest: x.shard for x in data.drawn.train.parts}.values()) for data in samples]
        works = [partial(encode, samples[0].backbone, each, [HEAD], samples[0].cache.batch_size) for each in shards]
        rates = [len(each.value[HEAD]) / each.seconds for each in in_turns(works, self.repeats)]
        cells = (f"{rate:,.0f} tokens/s" for rate in rates)
        row("Masked fitting vectors, beside a pass for each", next(cells), next(cells), f"{rates[0] / rates[1]:.1f}x")

    def placebo(self) -> None:
        """A default study from an empty cache. Its placebos are then drawn and scored again, with nothing else."""
        with TemporaryDirectory() as scratch:
            cold = measure(partial(self.command, Path(scratch), "--data.masked", "auto"), 1)
            print(cold.value.seconds, cold.value.verdict.explanation, flush=True)
            tallies = Path(scratch, "out", "steps", "tallies.safetensors")
            save_file({key: x for key, x in load_file(tallies).items() if "/placebo/" not in key}, tallies)
            for name in ("results.json", "steps/done", "steps/seconds.json"):
                Path(scratch, "out", name).unlink()
            again = self.command(Path(scratch), "--data.masked", "auto").seconds
        own = again["placebo"] + again["evaluation"]
        row("The placebo", f"{own:.1f} s", f"{cold.seconds:.0f} s in all", f"{own / (cold.seconds - own):.1%} more")

    def map(self) -> None:
        position_map.compare(self.rivals)

    def items(self) -> None:
        items.compare()

    def held(self) -> None:
        data = self.data(hold=["dep"])
        data.encode([HEAD], data.drawn.splits[:1])

        def fit(holding: bool) -> object:
            fresh = replace(data, _rows={})
            sample = fresh.sample(HEAD)
            return (
                Adjustment(fresh, HEAD, sample, data.corpus.held).eraser
                if holding
                else leace(fresh.fit_data(sample, HEAD).train.moments)
            )

        ours, plain = in_turns([partial(fit, True), partial(fit, False)], self.repeats)
        name = f"Held erasure's fit, c-pos holding dep, {len(data.drawn.train):,} x 768"
        row(
            name,
            f"{ours.seconds:.2f} s",
            f"{plain.seconds:.2f} s for LEACE",
            f"{ours.seconds / plain.seconds:.2f}x the time",
        )

    def erasers(self) -> None:
        # 10,000 of these are held out, which leaves 100,000 to fit on.
        data = self.data(max_train_tokens=110_000)
        sample = data.sample(HEAD)
        (x, y, _), heldout, (dev_x, dev_y, _) = (
            data.rows(split, HEAD, data.drawn.concept).gathered() for split in sample.splits
        )
        plain = measure(partial(baseline.inlp, x.numpy(), y.numpy(), dev_x.numpy(), dev_y.numpy()), self.long_repeats)
        for probe in ("svm", "ridge"):
            fitter = fitter_of(Method(probe=probe))
            ours = measure(lambda: fit_with(fitter, Rows.of(x, y), Rows.of(dev_x, dev_y), 0)[0], self.repeats)  # noqa: B023
            probes = LinearProbes(ours.value, Rows.of(x, y))
            passed = audit_with(probes, AuditRows(heldout, torch.from_numpy(sample.heldout.tokens.sentences))).passed
            name = f"INLP `{probe}`, {len(x):,} x 768, audit {'passed' if passed else 'FAILED'}"
            row(
                name,
                f"{ours.seconds:.1f} s",
                f"{plain.seconds:.0f} s",
                f"{plain.seconds / ours.seconds:.0f}x",
                ours.gigabytes,
            )
        ours = measure(lambda: leace(Rows.of(x, y).moments), self.repeats)
        exact = {"shrinkage": False, "constrain_cov_trace": False, "svd_tol": 1e-9}
        peer = measure(
            partial(LeaceEraser.fit, x.double(), torch.nn.functional.one_hot(y).double(), **exact), self.repeats
        )
        row(
            "LEACE fit, float64",
            f"{ours.seconds:.2f} s",
            f"{peer.seconds:.2f} s",
            f"{peer.seconds / ours.seconds:.1f}x",
            ours.gigabytes,
        )

    def _eraser(self, data: StudyData) -> tuple[Eraser, list[int]]:
        train, _, dev = (data.rows(split, HEAD, data.drawn.concept) for split in data.sample(HEAD).splits)
        eraser, fit = fit_with(fitter_of(Method(probe="ridge")), train, dev, 0)
        return eraser, [each.directions for each in fit.rounds]

    def curves(self) -> None:
        data = self.data()
        (eraser, ranks), split = self._eraser(data), data.sample(HEAD).dev.first(1)
        vectors, targets = (
            data.rows(split, HEAD, data.drawn.concept).gathered().vectors,
            torch.from_numpy(split.tokens.targets),
        )

        def afresh() -> list[float]:
            """Each round's erasure and a whole product, with the product's own kernel."""
            chunks = (eraser.prefix(rank)(vectors).split(128) for rank in (0, *ranks))
            predicted = ([data.backbone.readout(x).logits.numpy().argmax(1) for x in each] for each in chunks)
            return [float((torch.cat(list(map(torch.from_numpy, p))) == targets).double().mean()) for p in predicted]

        module = CurvesModule(data.task, HEAD, [(eraser, ranks)])
        ours, plain = (
            measure(partial(scores, module, data.batches(split, False)), self.repeats),
            measure(afresh, self.repeats),
        )
        assert max(abs(a - b) for a, b in zip(module.accuracies, plain.value, strict=True)) < 0.002
        name = f"Accuracy after each of {len(ranks)} rounds, {len(split):,} tokens"
        row(
            name,
            f"{ours.seconds:.1f} s",
            f"{plain.seconds:.1f} s",
            f"{ours.seconds / plain.seconds:.2f} of the time",
            ours.gigabytes,
        )

    def precision(self) -> None:
        for model in (self.model, *CAUSAL):
            precision.compare(model, partial(self.data, model=model))

    def cold(self) -> None:
        """In float32, which is what a processor without native bfloat16 gets."""
        with TemporaryDirectory() as scratch:
            subprocess.run(["git", "archive", "--output", archive := Path(scratch, "old.tar"), RELEASE], check=True)
            shutil.unpack_archive(archive, released := Path(scratch, "released"), filter="data")
            folders = (Path(scratch, str(i)) for i in count())

            def run(code: Path | None) -> Any:
                return self.command(next(folders), "--controls", "[rand]", "--model.precision", "float32", cwd=code)

            ours, old = in_turns([partial(run, None), partial(run, released)], self.long_repeats)
            shown = [
                f"{each.seconds:.0f} s ({', '.join(f'{name} {x:.0f}' for name, x in each.value.seconds.items())})"
                for each in (ours, old)
            ]
            name = f"A cold `amnesic run` beside release 0.2, {ours.value.precision}"
            row(name, shown[0], shown[1], f"{old.seconds / ours.seconds:.2f}x", ours.gigabytes)
            rest = [f"{1 - each.value.seconds['encoding'] / each.seconds:.0%}" for each in (ours, old)]
            row("... all but encoding", rest[0], rest[1], "")
            second = self.data("float32", property="dep", cache_dir=str(Path(scratch, "0", "cache")))
            second.encode([HEAD])
            row("A second property on the same corpus", f"{second.cache.encoded} shards encoded", "", "")

    def scale(self) -> None:
        for step in ("leace", "mean", "ridge", "svm", "evaluation"):
            sizes = (
                (100_000, self.long_repeats if step == "evaluation" else self.repeats),
                (1_000_000, self.long_repeats),
            )
            small, large = (
                [float(x) for x in python(["-m", "benchmarks.scale", step, *size]).split()] for size in sizes
            )
            base = f"{small[0]:.1f} s and {small[1]:.1f} GB at 100,000"
            row(
                f"1,000,000 tokens: {step}", f"{large[0]:.1f} s", base, f"{large[0] / small[0]:.1f}x the time", large[1]
            )

    def ranks(self) -> None:
        flags = (
            "--data.max_train_tokens 40000 --data.max_eval_tokens 1000 --eraser.method mean --controls [] --audit false"
        )

        def seconds(devices: int) -> float:
            with TemporaryDirectory() as scratch:
                result = self.command(
                    Path(scratch),
                    *flags.split(),
                    "--trainer.devices",
                    devices,
                    "--trainer.logger=false",
                    "--figures=[]",
                    OMP_NUM_THREADS="1",
                )
            return result.seconds["encoding"]

        turns = [(seconds(1), seconds(2)) for _ in range(self.long_repeats)]
        one, two = map(statistics.median, zip(*turns, strict=True))
        row("Encoding on two single-threaded ranks", f"{two:.1f} s", f"{one:.1f} s on one", f"{one / two:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", help="a local copy of UD English EWT; by default it is downloaded")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--long-repeats", type=int, default=3, help="for the steps that take a minute or more")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--model", default="google-bert/bert-base-uncased", help="a model of BERT-base's shape")
    parser.add_argument("--device", type=torch.device, default="cpu", help="cuda:0 is for `--parts encoding causal`")
    parser.add_argument("--rivals", help="a Python that has nnsight and pyvene, to set beside the map")
    chosen = parser.parse_args()
    if chosen.device.type != "cpu" and not set(chosen.parts) <= {"encoding", "causal"}:
        parser.error("Only encoding is measured on a GPU. Add --parts encoding.")
    keep_freed_memory()
    logging.getLogger("lightning_amnesic").setLevel(logging.ERROR)
    print(hardware(Ranks(device=chosen.device)))
    print("\n| Work | Ours | Baseline | Ratio | Peak memory |\n|---|---|---|---|---|")
    bench = Bench(chosen.root, chosen.repeats, chosen.long_repeats, chosen.model, chosen.device, chosen.rivals)
    with quiet_lightning():
        for part in chosen.parts:
            getattr(bench, part)()


if __name__ == "__main__":
    main()
