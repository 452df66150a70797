"""Long texts, each of which hides a number that is then asked for."""

import random

from prefect_evals.dataset.files import Records
from prefect_evals.spec import NeedleData

# Each word is so common that tokenizers make it one token, so a text's length is known without one.
_QUALITIES = ("old", "young", "tall", "small", "quiet", "happy", "busy", "kind", "proud", "tired", "rich", "poor")
_PEOPLE = ("king", "queen", "doctor", "teacher", "farmer", "driver", "writer", "judge", "cook", "guard", "nurse")
_DEEDS = ("saw", "found", "lost", "sold", "bought", "moved", "dropped", "opened", "painted", "carried", "left")
_THINGS = ("box", "book", "chair", "table", "bag", "door", "clock", "map", "coat", "cup", "boat", "ring")
_PLACES = ("river", "market", "school", "bridge", "garden", "station", "church", "farm", "lake", "park", "hill")
_SENTENCE_TOKENS = 10
# For the four hidden sentences, the question, a chat template and the answer.
_RESERVED_TOKENS = 224
_NEEDLES = 4
# Its multiples spread evenly however many are taken, so more samples leave the first ones as they were.
_GOLDEN_RATIO = (5**0.5 - 1) / 2


def needle_records(data: NeedleData) -> Records:
    """The lengths take turns, so that a limit covers them all."""
    for index in range(data.samples):
        for length in dict.fromkeys(data.lengths):
            name = f"{length}-{index}"
            draws = random.Random(name)
            depth = round((0.5 + index * _GOLDEN_RATIO) % 1, 2)
            sentences = [_filler(draws) for _ in range((length - _RESERVED_TOKENS) // _SENTENCE_TOKENS)]
            owners = [f"{draws.choice(_QUALITIES)} {person}" for person in draws.sample(_PEOPLE, _NEEDLES)]
            numbers = draws.sample(range(10**6, 10**7), _NEEDLES)
            # Only the last is asked for. The others keep a model from copying the one number that it sees.
            depths = [*(draws.random() for _ in range(_NEEDLES - 1)), depth]
            for owner, number, share in zip(owners, numbers, depths, strict=True):
                sentences.insert(round(share * len(sentences)), f"The secret number of the {owner} is {number}.")
            asked = {"text": " ".join(sentences), "owner": owners[-1], "answer": str(numbers[-1])}
            yield f"needle {name}", {"id": name, "length": length, "depth": depth, **asked}


def _filler(draws: random.Random) -> str:
    quality, person, deed, thing, place = map(draws.choice, (_QUALITIES, _PEOPLE, _DEEDS, _THINGS, _PLACES))
    return f"The {quality} {person} {deed} the {thing} near the {place}."
