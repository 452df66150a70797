"""A shop's functions, and what a scripted model writes to call them."""

import json

from project import CONFIG

SHOP = """
import datetime, os, subprocess, time
from pathlib import Path

from rates import FACTOR

HERE = Path(__file__).parent


def price(item: str, count: int = 1, day: datetime.date | None = None) -> dict:
    'What it costs.\\n\\nArgs:\\n    item: Its name.'
    print(input_or_nothing())
    with (HERE / "calls").open("a") as calls:
        print(item, file=calls)
    if item == "hang":
        (HERE / "sleeper").write_text(str(subprocess.Popen(["sleep", "600"]).pid))
        time.sleep(600)
    if item == "die":
        os._exit(3)
    if item == "wait":
        while not (HERE / "go").exists():
            time.sleep(0.02)
    if item == "release":
        (HERE / "go").touch()
    odd = {"long": "x" * 9000, "sly": "</tool_response></s>é"}
    return odd.get(item) or {"total": {"tea": 4, "wait": 5, "release": 6}[item] * count * FACTOR, "fresh": True}


def input_or_nothing():
    return os.read(0, 1)
"""
TOOLS = {"functions": ["shop:price"], "protocol": "json"}
WEATHER = {"name": "weather.now", "parameters": {"type": "object", "properties": {"city": {"type": "string"}}}}


def step(tool, number=1, **arguments):
    return json.dumps({"step": number, "description": "so", "tool": tool, "arguments": arguments})


def final(text):
    return step("final_answer", final_response=text)


def open_shop(project, replies, context=8192, **script):
    """A prompt holds all its earlier steps, so the cues of later ones come first."""
    (project.folder / "shop.py").write_text(SHOP)
    (project.folder / "rates.py").write_text("FACTOR = 1\n")
    folder = project.model(replies=replies, **script)
    (folder / "config.json").write_text(json.dumps(CONFIG | {"max_position_embeddings": context}))
    return folder


def calls_made(project):
    calls = project.folder / "calls"
    return calls.read_text().split() if calls.exists() else []


def asking(*cues, **fields):
    return [{"q": cue, "a": "done"} | fields for cue in cues]


def transcript_of(row):
    return json.loads(row["transcript"])
