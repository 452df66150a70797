"""The workloads, as files that prefect-evals and every peer read."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MAX_TOKENS = 128
RANK = 16
ADAPTED_LAYERS = ["q_proj", "k_proj", "v_proj", "o_proj"]
SHOTS = 5
STOP = "Question:"
# For both sides. On a CPU, large steps slow vLLM's LoRA down, and long blocks share less of a prefix.
VLLM_ARGS = {"block_size": 32, "max_num_batched_tokens": 1024}


def read_jsonl(path: Path) -> list[dict]:
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def evenly_by_length(lengths: list[int], count: int, phase: float = 0.5) -> list[int]:
    """Positions for a sample whose rows are as long as the whole's. Each lies at `phase` within its equal part."""
    by_length = sorted(range(len(lengths)), key=lengths.__getitem__)
    return sorted(by_length[int((index + phase) * len(lengths) / count)] for index in range(count))


@dataclass(frozen=True)
class Workload:
    name: str
    """`random-shots`, `few-shot` or `chat`."""
    folder: Path

    @property
    def spec(self) -> Path:
        return self.folder / f"{self.name}.json"

    def write(self, data: Path | None, rows: int) -> None:
        self.folder.mkdir(exist_ok=True)
        for split, count in (("test", rows), ("train", None if self.name == "random-shots" else SHOTS)):
            if data:
                records = read_jsonl(data / "gsm8k" / f"{split}.jsonl")[:count]
            else:
                import datasets

                records = list(datasets.load_dataset("openai/gsm8k", "main", split=split))[:count]
            (self.folder / f"{split}.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
        benchmark = {
            "data": "test.jsonl",
            "prompt": "{{ question }}",
            "target": "{{ answer }}",
            "scorers": ["number"],
            "generation": {"max_tokens": MAX_TOKENS},
        }
        if self.name != "chat":
            pick = "lm-eval" if self.name == "random-shots" else "first"
            benchmark |= {
                "prompt": "Question: {{ question }}\nAnswer:",
                "chat": False,
                "shots": {"data": "train.jsonl", "count": SHOTS, "pick": pick},
                "generation": {"max_tokens": MAX_TOKENS, "stop": [STOP]},
            }
        candidates = {"smol": {"model": MODEL, "engine": "openvino"}}
        spec = {"name": self.name, "store": "store", "candidates": candidates, "benchmarks": {"gsm8k": benchmark}}
        self.spec.write_text(json.dumps(spec))

    def on(self, engine: dict) -> Path:
        """Its spec, with another engine."""
        spec = json.loads(self.spec.read_text()) | {"candidates": {"smol": {"model": MODEL, "engine": engine}}}
        (path := self.spec.with_stem(f"{self.name}-{engine['name']}")).write_text(json.dumps(spec))
        return path

    def sample(self, positions: list[int], folder: Path) -> "Workload":
        """Some of its rows, for a peer that would take too long on all."""
        folder.mkdir(exist_ok=True)
        lines = (self.folder / "test.jsonl").read_text().splitlines(keepends=True)
        (folder / "test.jsonl").write_text("".join(lines[position] for position in positions))
        shutil.copy(self.folder / "train.jsonl", folder)
        return Workload(self.name, folder)

    @property
    def adapters(self) -> list[Path]:
        """The four that race the peers."""
        return [self.folder / "adapters" / f"step-{step}" for step in range(1, 5)]

    def token_ids(self, tokenizer) -> list[list[int]]:
        """The prompts as a peer's own script would make them. Random shots are lm-eval's to draw."""
        questions = [record["question"] for record in read_jsonl(self.folder / "test.jsonl")]
        if self.name == "chat":
            chats = [[{"role": "user", "content": question}] for question in questions]
            return tokenizer.apply_chat_template(chats, add_generation_prompt=True, return_dict=False)
        solved = read_jsonl(self.folder / "train.jsonl")
        shots = "".join(f"Question: {shot['question']}\nAnswer: {shot['answer']}\n\n" for shot in solved)
        return tokenizer([f"{shots}Question: {question}\nAnswer:" for question in questions])["input_ids"]
