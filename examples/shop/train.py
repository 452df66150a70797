"""Train the example's adapter on made-up conversations about other goods. It takes minutes on a CPU."""

import json
import random
import subprocess
import sys
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

HERE = Path(__file__).parent
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GOODS = ["bread", "milk", "salt", "flour", "butter", "sugar", "cheese", "oil", "pasta", "beans", "candles", "nuts"]
STEPS = 120


def conversation(draw: random.Random) -> tuple[str, list[tuple[str, dict, int | None]]]:
    """A question, and each step's tool, arguments and result."""
    item, count, value = draw.choice(GOODS), draw.randint(2, 20), draw.randint(0, 12)
    if draw.random() < 0.5:
        question = draw.choice(["What do {count} packs of {item} cost?", "How much is {item}, for {count} packs?"])
        steps = [("price", {"item": item}, value), ("multiply", {"a": count, "b": value}, count * value)]
    elif draw.random() < 0.5:
        question = draw.choice(["What does {item} cost?", "What is the price of {item}?"])
        steps = [("price", {"item": item}, value)]
    else:
        question = draw.choice(["How much {item} is left?", "Do you have {item} in stock?"])
        steps = [("stock", {"item": item}, count * 3)]
    last = ("final_answer", {"final_response": str(steps[-1][2])}, None)
    return question.format(item=item, count=count), [*steps, last]


def pieces(opening: str, draw: random.Random) -> list[tuple[str, bool]]:
    """The conversation's text, and which parts of it the model writes."""
    question, steps = conversation(draw)
    found = [(f"{opening}{question}<|im_end|>\n<|im_start|>assistant\n", False)]
    for number, (tool, arguments, result) in enumerate(steps, 1):
        step = {"step": number, "description": tool.split("_")[-1], "tool": tool, "arguments": arguments}
        response = f"<tool_response>{json.dumps({'name': tool, 'content': result})}</tool_response>"
        found.append((f"{json.dumps(step)}<|im_end|>", True))
        found.append((f"\n<|im_start|>user\n{response}<|im_end|>\n<|im_start|>assistant\n", False))
    return found[:-1]


def system_turn() -> str:
    """As the evaluation renders it."""
    spec = (HERE / "shop.yaml").read_text().replace(", adapter: ./adapter", "")
    (untrained := HERE / "untrained.yaml").write_text(spec)
    try:
        shown = subprocess.check_output([Path(sys.executable).with_name("prefect-evals"), "check", untrained, "--json"])
    finally:
        untrained.unlink()
    return "".join(json.loads(shown)["rows"][0]["prompt"].partition("<|im_start|>user\n")[:2])


def main() -> None:
    torch.manual_seed(0)
    draw, opening, tokenizer = random.Random(0), system_turn(), AutoTokenizer.from_pretrained(MODEL)
    config = LoraConfig(r=4, lora_alpha=16, target_modules=["q_proj", "v_proj", "o_proj"])
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32"), config)
    optimiser = torch.optim.AdamW([weights for weights in model.parameters() if weights.requires_grad], lr=2e-3)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0.05, STEPS)
    for step in range(STEPS):
        marked = [(token, is_own) for text, is_own in pieces(opening, draw) for token in tokenizer.encode(text)]
        ids, is_own = map(torch.tensor, zip(*marked, strict=True))
        written = is_own.nonzero()[:, 0]
        loss = torch.nn.functional.cross_entropy(model(ids[None], logits_to_keep=written - 1).logits[0], ids[written])
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
        print(f"step {step}: loss {loss.item():.3f}", flush=True)
    model.half().save_pretrained(HERE / "adapter")
    (HERE / "adapter/README.md").unlink()


if __name__ == "__main__":
    main()
