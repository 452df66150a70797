"""An interpreter for `engine.python` in which a scripted stand-in takes the transformers engine's place.

The rest of the child is the real one. A model's weights file holds its script, as JSON:

    replies    what to say to a prompt that holds each key; otherwise "ok"
    delay      seconds a request
    pids       a file that gets the process id at each load

Files beside the weights inject faults, and leave the model's identity alone:

    refuse     fail the requests whose prompts hold this text
    crash      die after this many requests; the file is then removed, unless the number is 0
"""

import json
import os
import runpy
import sys
import time
import types
from pathlib import Path

from tiny import EOS, byte_tokenizer, ids_of


class ScriptedRunner:
    def __init__(self, options, folder):
        self.folder = Path(folder)
        self.script = json.loads((self.folder / "model.safetensors").read_text())
        self.tokenizer = byte_tokenizer()
        self.waiting = []
        self.served = 0
        with open(self.script["pids"], "a") as pids:
            print(os.getpid(), file=pids)

    def wants_requests(self):
        return not self.waiting

    def add(self, requests):
        self.waiting += requests

    def end(self, key):
        pass

    def step(self):
        crash, refuse = self.folder / "crash", self.folder / "refuse"
        if crash.exists() and self.served == int(crash.read_text()):
            if self.served:
                crash.unlink()
            os.kill(os.getpid(), 9)
        time.sleep(self.script.get("delay", 0))
        self.served += 1
        request = self.waiting.pop(0)
        prompt = self.tokenizer.decode(request.token_ids)
        if refuse.exists() and refuse.read_text() in prompt:
            return [(request.key, [], "refused by the script")]
        reply = next((reply for cue, reply in self.script.get("replies", {}).items() if cue in prompt), "ok")
        if request.seed is not None:
            reply += f" {request.seed}"
        return [(request.key, [*ids_of(self.tokenizer, reply), EOS], None)]


def describe(options, is_export):
    return {"identity": {"name": "stand-in", "device": "cpu", "dtype": options["dtype"]}, "recipe": None}


if __name__ == "__main__":
    engine = types.SimpleNamespace(describe=describe, load=ScriptedRunner)
    sys.modules["prefect_evals.worker.transformers_engine"] = engine
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
