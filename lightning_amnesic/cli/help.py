"""The first screen of a command's help, written out here because the real parser waits for torch and Lightning."""

from collections.abc import Sequence
from typing import NamedTuple


class Flag(NamedTuple):
    """`default` is as a user would type it, and empty where there is none."""

    name: str
    default: str
    meaning: str


_DATA = [
    Flag("data.corpus", "sample", "A named corpus, such as ud-english-ewt or gum"),
    Flag("data.train", "", "Your own file or folder, in place of the corpus"),
    Flag("data.dev", "", "Your own evaluation data; else a part of --data.train"),
    Flag("data.property", "c-pos", "What to erase: dep, ner, feats:Number, a column's name, ..."),
    Flag("data.masked", "false", "Mask each token, and predict it from its context"),
    Flag("data.max_train_tokens", "auto", "Word pieces to fit on: 100,000, or 5,000 labelled texts"),
    Flag("data.max_eval_tokens", "", "Word pieces to score; else all"),
    Flag("model.backbone", "google-bert/bert-base-uncased", "A hub name or a folder"),
]
_SITE = Flag("model.layer", "head", "Where to erase: head, or a layer from 0")
_METHOD = Flag("eraser.method", "inlp", "inlp, leace, mean, or module.name of your own")
_CONTROLS = Flag("controls", "[rand, leace]", "What to set beside erasure")
_SWAP = Flag("interventions", "[]", "swap moves each vector to another class")
_SPREAD = [
    Flag("seeds", "", "Repeat on this many training samples, and pool"),
    Flag("data.by", "", "A column to break the results down by"),
]
_STOCK = [
    *_DATA,
    _SITE,
    _METHOD,
    Flag("eraser.path", "", "A saved eraser, in place of fitting one"),
    Flag("ckpt_path", "", "A checkpoint, whose settings become the defaults"),
]
_EPOCHS = Flag("trainer.max_epochs", "20", "The most epochs of fine-tuning")
_CONFIG = Flag("config", "", "A YAML file, or a shipped one (`amnesic --help` lists them)")
_HARDWARE = [
    Flag("trainer.accelerator", "auto", "cpu or gpu"),
    Flag("trainer.devices", "auto", "How many on each node"),
    Flag("trainer.num_nodes", "1", "How many nodes"),
    Flag("data.batch_size", "4096", "Positions in one pass; lower it if memory runs out"),
]
_RUNNING = [
    Flag("out", "", "The folder to write to or go on in; else a new one in runs/"),
    _CONFIG,
    Flag("print_config", "", "Print every setting, and stop"),
    Flag("seed_everything", "0", "Seeds the sample, the probes, the controls and the head"),
    Flag("trainer.logger", "", "Weights & Biases, unless this is false or another logger"),
    *_HARDWARE,
]

FLAGS = {
    "run": [
        *_DATA,
        _SITE,
        _METHOD,
        Flag("data.target", "", "For a classifier, the column with the gold label"),
        Flag("data.hold", "auto", "Properties or columns to hold fixed"),
        Flag("controls", "[rand, matched, leace, selectivity]", _CONTROLS.meaning),
        Flag("interventions", "[]", "Any of swap, mnestic and scrub"),
        *_SPREAD,
        *_RUNNING,
    ],
    "labels": [
        *_DATA,
        _SITE,
        _METHOD,
        Flag("labels", "", "The labels to erase; else all"),
        _CONTROLS,
        *_SPREAD,
        *_RUNNING,
    ],
    "layers": [
        *_DATA,
        _METHOD,
        Flag("layers", "", "The layers to erase at; else all"),
        Flag("positions", "", "Places to edit at, for a map of layer by position"),
        Flag("recovery", "true", "Probe the later layers after each erasure"),
        _CONTROLS,
        _SWAP,
        *_SPREAD,
        *_RUNNING,
    ],
    "fit": [*_STOCK, Flag("model.head", "mix", "The selectivity head: mix, wide or none"), _EPOCHS, *_RUNNING],
    **{command: [*_STOCK, *_RUNNING] for command in ("validate", "test", "predict")},
    "check": [
        Flag("only", "", "The comparisons to make; else all"),
        Flag("speed", "false", "Also time encoding with full-size models"),
        Flag("out", "", "A folder to keep the results in; else nothing is kept"),
        _CONFIG,
        *_HARDWARE,
    ],
}
EXAMPLES = {
    "run": ["--config demo", "--data.train my.conllu --data.property feats:Number --eraser.method leace"],
    "labels": ['--data.corpus ud-english-ewt --labels "[NOUN, VERB]"'],
    "layers": ['--data.property dep --layers "[0, 6, 12]"', "--config behaviours/number-map"],
    "fit": ["--data.property dep --out runs/head"],
    **{
        command: ["--ckpt_path runs/head/checkpoints/last.ckpt", "--model.layer 6 --eraser.method leace"]
        for command in ("validate", "test", "predict")
    },
    "check": ["--config trainer/multi-gpu", "--config trainer/gpu --speed"],
}


def is_asked_for(arguments: Sequence[str]) -> bool:
    """`--help all` is left to the parser."""
    pairs = zip(arguments, [*arguments[1:], ""], strict=False)
    return any(argument in ("-h", "--help") and following != "all" for argument, following in pairs)


def screen(command: str, description: str) -> str:
    rows = [(f"--{flag.name} {flag.default}", flag.meaning) for flag in FLAGS[command]]
    flags = "\n".join(f"  {usage:<32}  {meaning}" for usage, meaning in rows)
    examples = "\n".join(f"  amnesic {command} {example}" for example in EXAMPLES[command])
    return (
        f"usage: amnesic {command} [--flag VALUE ...]\n\n{description}\n\nmain flags, with their defaults:\n{flags}\n\n"
        f"examples:\n{examples}\n\n`amnesic {command} --help all` lists every flag."
    )
