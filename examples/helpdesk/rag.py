"""A small retrieval application. It quotes the article that it finds, where a larger one would give it to a model."""

import json
import re
from pathlib import Path

ARTICLES = [json.loads(line) for line in Path(__file__).with_name("articles.jsonl").read_text().splitlines()]


def words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower()))


def answer(prompt: str) -> dict:
    best = max(ARTICLES, key=lambda article: len(words(prompt) & words(article["text"])))
    return {"output": best["text"], "sources": [best["id"]]}
