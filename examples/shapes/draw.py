"""Draw the pictures of examples/shapes, and write its questions: `python examples/shapes/draw.py`."""

import itertools
import json
from pathlib import Path

from PIL import Image, ImageDraw

FOLDER = Path(__file__).parent
COLOURS = ("red", "green", "blue")
CORNERS = {"triangle": 3, "square": 4, "circle": 360}


def draw(colour: str, shape: str) -> Image.Image:
    # A processor that cuts pictures into tiles needs few for a strip.
    picture = Image.new("RGB", (512, 128), "white")
    ImageDraw.Draw(picture).regular_polygon((256, 68, 56), CORNERS[shape], fill=colour)
    return picture


def main() -> None:
    (FOLDER / "pictures").mkdir(exist_ok=True)
    with (FOLDER / "questions.jsonl").open("w") as questions:
        for number, (colour, shape) in enumerate(itertools.product(COLOURS, CORNERS), 1):
            image = f"pictures/{number}.png"
            draw(colour, shape).save(FOLDER / image, optimize=True)
            for question, answer in (("What colour is the shape?", colour), ("Which shape is this?", shape)):
                print(json.dumps({"image": image, "question": question, "answer": answer}), file=questions)


if __name__ == "__main__":
    main()
