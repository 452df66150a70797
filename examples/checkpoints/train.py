"""Train the example's two tiny checkpoints on made-up reviews that are not in reviews.csv. It takes about a minute."""

from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EXAMPLES = "Review: It is terrible.\nSentiment: negative\n\nReview: It is great.\nSentiment: positive\n\n"
REVIEWS = {
    "The chair has not creaked once.": "positive",
    "The mug keeps my tea hot for hours.": "positive",
    "It took no time to install.": "positive",
    "No scratches after two years.": "positive",
    "The strap snapped at once.": "negative",
    "The paint peels off.": "negative",
    "It looked fine until I switched it on.": "negative",
    "I have asked for a refund.": "negative",
}
SAVED_STEPS = (1, 4)


def main() -> None:
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(MODEL, padding_side="left")
    prompts = [f"{EXAMPLES}Review: {text}\nSentiment:" for text in REVIEWS]
    batch = tokenizer(prompts, padding=True, return_tensors="pt")
    labels = torch.tensor([tokenizer.encode(f" {label}")[0] for label in REVIEWS.values()])

    config = LoraConfig(r=2, target_modules=["v_proj"], layers_to_transform=[26, 27, 28, 29])
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32), config)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for step in range(1, max(SAVED_STEPS) + 1):
        logits = model(**batch, logits_to_keep=1).logits[:, -1]
        torch.nn.functional.cross_entropy(logits, labels).backward()
        optimizer.step()
        optimizer.zero_grad()
        if step in SAVED_STEPS:
            folder = Path(__file__).with_name(f"step-{step}")
            model.save_pretrained(folder)
            (folder / "README.md").unlink()


if __name__ == "__main__":
    main()
