"""An interpreter for `engine.python` in which a scripted stand-in takes the transformers engine's place.

The rest of the worker is the real one. A model's weights file holds its script, as JSON:

    replies    what to say to a prompt that holds each key; otherwise "ok"
    likely     the endings that are the likeliest of the texts to score; each token costs 1, and 0.1 in those
    specials   special tokens that the model's tokenizer has besides the usual ones
    delay      seconds a request
    pids       a file that gets the process id at each load
    brake      another place for the file of that name

Under an adapter, a reply ends in the mean of its first layer's update, which shows the adapter and its scale.

With `dtype: float16` the model needs a build, which copies it and adds a line to `builds` beside the model's folder.

Files beside the weights inject errors, and leave the model's identity alone:

    refuse     fail the requests whose prompts hold this text
    crash      die after this many requests; the file is then removed, unless the number is 0
    fatal      die whenever a request whose prompt holds this text is in the batch
    hang       never return from a step on a request whose prompt holds this text
    poison     die on loading an adapter whose mean update is this
    mute       give no log-probabilities
    stall      hold a build half done for as long as this file exists
    slow       take this many seconds over an adapter check
    brake      take half a second a request for as long as this file exists
    laggard    the one process that first removes this file takes this many seconds a request

STANDIN_GPUS in the environment lists the kinds of the GPUs that it pretends to see. `loads`, beside the file of process
ids, gets each load's CUDA_VISIBLE_DEVICES, and `served` each prompt that took time.
"""

import contextlib
import json
import os
import runpy
import shutil
import sys
import time
import types
from pathlib import Path

from tiny import EOS, byte_tokenizer, ids_of


class ScriptedRunner:
    mixes_adapters = False

    def __init__(self, options, folder, load_config):
        self.folder = Path(folder)
        self.script = json.loads((self.folder / "model.safetensors").read_text())
        self.tokenizer = byte_tokenizer()
        self.tokenizer.add_special_tokens(self.script.get("specials", []))
        self.waiting = []
        self.served = 0
        self.update = 0.0
        self.gives_logprobs = not (self.folder / "mute").exists()
        with open(self.script["pids"], "a") as pids:
            print(os.getpid(), file=pids)
        self.note("loads", os.environ.get("CUDA_VISIBLE_DEVICES"))
        with contextlib.suppress(FileNotFoundError):
            claimed = (self.folder / "laggard").rename(self.folder / "lagging")
            self.script["delay"] = float(claimed.read_text())

    def note(self, name, value):
        with Path(self.script["pids"]).with_name(name).open("a") as notes:
            print(json.dumps(value), file=notes)

    def use(self, adapter):
        self.update = 0.0
        if adapter:
            from safetensors.numpy import load_file

            down, up, *_ = (value for _, value in sorted(load_file(Path(adapter, "adapter_model.safetensors")).items()))
            self.update = round(float((up @ down).mean()), 4)
            if (self.folder / "poison").exists() and float((self.folder / "poison").read_text()) == self.update:
                os.kill(os.getpid(), 9)

    def wants_requests(self):
        return not self.waiting

    def add(self, requests):
        self.waiting += requests

    def end(self, key):
        pass

    def score(self, request):
        from prefect_evals.engines.worker.loglikelihood import Sums, chains_of

        sums = Sums(request)
        texts = [self.tokenizer.decode(tail) for tail, _ in request.continuations]
        for wanted in (wanted for chain in chains_of(request) for wanted in chain.wanted):
            is_top = texts[wanted.continuation].endswith(tuple(self.script.get("likely", ())))
            sums.add(wanted, -0.1 if is_top else -1.0, is_top=is_top)
        return sums.update()

    def step(self):
        from prefect_evals.engines.worker.adapter_check import CHECK_KEY
        from prefect_evals.engines.worker.protocol import Update

        if self.waiting[0].continuations:
            return [self.score(self.waiting.pop(0))]
        if self.waiting[0].key == CHECK_KEY:
            if (self.folder / "slow").exists():
                time.sleep(float((self.folder / "slow").read_text()))
            count = self.waiting.pop(0).max_tokens
            logprobs = [-1 - abs(self.update)] * count if self.gives_logprobs else None
            return [Update(CHECK_KEY, [EOS] * count, None, logprobs)]
        crash, refuse, fatal, hang = (self.folder / name for name in ("crash", "refuse", "fatal", "hang"))
        if crash.exists() and self.served == int(crash.read_text()):
            if self.served:
                crash.unlink()
            os.kill(os.getpid(), 9)
        if fatal.exists():
            cue = fatal.read_text()
            if any(cue in self.tokenizer.decode(request.token_ids) for request in self.waiting):
                os.kill(os.getpid(), 9)
        if hang.exists() and hang.read_text() in self.tokenizer.decode(self.waiting[0].token_ids):
            time.sleep(10**6)
        time.sleep(0.5 if (self.folder / self.script.get("brake", "brake")).exists() else self.script.get("delay", 0))
        self.served += 1
        request = self.waiting.pop(0)
        prompt = self.tokenizer.decode(request.token_ids)
        if self.script.get("delay"):
            self.note("served", prompt)
        if refuse.exists() and refuse.read_text() in prompt:
            return [Update(request.key, [], "refused by the script")]
        reply = next((reply for cue, reply in self.script.get("replies", {}).items() if cue in prompt), "ok")
        if request.seed is not None:
            reply += f" {request.seed}"
        if self.update:
            reply += f" {self.update:g}"
        ids = [*ids_of(self.tokenizer, reply), EOS]
        return [Update(request.key, ids, None, [-0.5] * len(ids))]


def describe(options, is_prebuilt):
    recipe = {"dtype": "float16"} if options["dtype"] == "float16" else None
    from prefect_evals.engines.worker.environment import gpu_slots
    from prefect_evals.engines.worker.protocol import EngineDescription

    gpus = os.environ.get("STANDIN_GPUS", "").split()
    identity = {"name": "stand-in", "device": gpus[0] if gpus else "cpu", "dtype": options["dtype"]}
    return EngineDescription(identity, recipe, gpu_slots(gpus) if gpus else [])


def build(options, source, out):
    Path(out, "maker").write_text(str(os.getpid()))
    with Path(source).with_name("builds").open("a") as builds:
        print(os.getpid(), file=builds)
    while Path(source, "stall").exists():
        time.sleep(0.05)
    shutil.copy(Path(source, "model.safetensors"), out)


if __name__ == "__main__":
    engine = types.SimpleNamespace(describe=describe, build=build, load=ScriptedRunner)
    sys.modules["prefect_evals.engines.transformers.engine"] = engine
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
