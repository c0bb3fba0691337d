"""One study of GPT-2, whole and quantised by bitsandbytes: `python -m benchmarks.quantised`."""

from tempfile import TemporaryDirectory

import lightning_amnesic
from lightning_amnesic.models.loading.files import reading

MODEL = "openai-community/gpt2"
METHODS: dict[str, dict[str, object]] = {
    "8 bits": {"load_in_8bit": True},
    "4 bits": {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4"},
}


def study(name: str, model: str) -> None:
    result = lightning_amnesic.run(model, config="behaviours/gender", trainer={"enable_progress_bar": False})
    margins = (f"{x} {result.conditions[x].further()['margin'][0]:.3f}" for x in ("vanilla", "amnesic", "swap"))
    print(name, *margins, f"effect {result.verdict.effect}", result.verdict.outcome, sep=", ")


def main() -> None:
    study("float32", MODEL)
    for name, method in METHODS.items():
        with TemporaryDirectory() as folder:
            with reading(MODEL, "weights") as transformers:
                how = {"quantization_config": transformers.BitsAndBytesConfig(**method), "device_map": "cpu"}
                transformers.AutoModelForCausalLM.from_pretrained(MODEL, **how).save_pretrained(folder)
                transformers.AutoTokenizer.from_pretrained(MODEL).save_pretrained(folder)
            study(name, folder)


if __name__ == "__main__":
    main()
