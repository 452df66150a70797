"""Requests with images, for an engine that runs a torch-like model: each image is processed and encoded once."""

import dataclasses
import functools
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NoReturn

import torch

from prefect_evals.engines.worker.loglikelihood import Sums, chains_of, common_length, read_logprobs
from prefect_evals.engines.worker.protocol import Request, Runner, Update
from prefect_evals.engines.worker.support import require_context
from prefect_evals.errors import EngineError, RowError
from prefect_evals.media.images import decode, read_stored
from prefect_evals.media.processor import ModelInputs, Processor
from prefect_evals.utils.json_text import digest

# Requests come sorted by their images, so this need only hold a prompt's shots and a little more.
_IMAGES_KEPT = 32
_OUT_OF_MEMORY = "its images do not fit the device's memory. Make them smaller"


@dataclass(frozen=True)
class SeenRequest(Request):
    """Its ids are those that the processor has made of the placeholders."""

    inputs: ModelInputs = field(default_factory=dict)
    features: Sequence[Any] = ()
    """What the vision tower has made of each image."""
    images_digest: str = ""
    images_end: int = 0
    """From this position on, its tokens are plain text."""


def text_inputs(ids: list[int]) -> ModelInputs:
    return {"input_ids": torch.tensor([ids]), "attention_mask": torch.ones((1, len(ids)), dtype=torch.long)}


def score_chains(request: Request, last_logits: Callable[[list[int], int], Any]) -> Update:
    """With a pass for each chain. `last_logits` takes its ids, and the number of rows to return."""
    sums = Sums(request)
    for chain in chains_of(request):
        first = min(target.position for target in chain.wanted)
        logits = last_logits(chain.ids, len(chain.ids) - first)
        lookups = [(target.position - first, target, sums) for target in chain.wanted]
        done = read_logprobs(logits.log_softmax(-1, dtype=torch.float32), lookups)
    return done[0]


class _Encoded(Exception):
    """Ends a forward pass as soon as the vision tower is done."""


class VisionModel:
    """A whole model, whose own `forward` places the images. Only its call of the vision tower is answered by us."""

    def __init__(self, model: Any, owner: Any, encoder: str, join: Callable[[Sequence[Any]], Any]) -> None:
        """`encoder` names that method of `owner`. `join` makes one result of those for single images."""
        if not hasattr(owner, encoder):
            raise EngineError("this architecture takes its images in a way of its own. Use vllm")
        self.model = model
        self._owner = owner
        self._encoder = encoder
        self._join = join

    def encode(self, inputs: ModelInputs) -> Any:
        encoder = getattr(self._owner, self._encoder)

        def encode_and_stop(*arguments: Any, **keywords: Any) -> NoReturn:
            raise _Encoded(encoder(*arguments, **keywords))

        with self._encoding_with(encode_and_stop):
            try:
                self.forward(inputs)
            except _Encoded as encoded:
                return self.kept(encoded.args[0])
        raise EngineError("the model has passed over its images. Use vllm")

    def read(self, request: SeenRequest, ids: list[int], **arguments: Any) -> Any:
        """The model's output for these ids, which hold all the request's images."""
        length = request.inputs["input_ids"].shape[1]

        def fitted(name: str, tensor: Any) -> Any:
            # Such as the marks on an image's tokens. Text has zeros there.
            is_by_token = "token_type" in name and tensor.shape == (1, length)
            return torch.nn.functional.pad(tensor, (0, len(ids) - length)) if is_by_token else tensor

        inputs = {name: fitted(name, tensor) for name, tensor in request.inputs.items()}
        inputs |= text_inputs(ids)
        with self._encoding_with(lambda *_, **__: self._join(request.features)):
            return self.forward(inputs, **arguments)

    def forward(self, inputs: ModelInputs, **arguments: Any) -> Any:
        return self.model(**inputs, **arguments)

    def kept(self, features: Any) -> Any:
        """The part of the tower's output that is worth its memory."""
        return features

    def last_logits(self, request: SeenRequest, ids: list[int], count: int) -> Any:
        return self.read(request, ids).logits[0, -count:]

    @contextmanager
    def _encoding_with(self, encoder: Callable[..., Any]) -> Iterator[None]:
        setattr(self._owner, self._encoder, encoder)
        try:
            yield
        finally:
            delattr(self._owner, self._encoder)


class SeeingRunner:
    """Scores the requests that have images. Those to generate go on to `runner`, one a step, as `SeenRequest`."""

    mixes_adapters = False
    gives_logprobs = True

    def __init__(self, runner: Runner, vision: VisionModel, processor: Processor) -> None:
        self._runner = runner
        self._vision = vision
        self._processor = processor
        self._features: OrderedDict[str, Any] = OrderedDict()
        self._waiting: deque[Request] = deque()
        self._passed_on: dict[str, int | None] = {}  # with the prompt's tokens, if it has images

    def use(self, adapter: str | None) -> None:
        self._runner.use(adapter)

    def wants_requests(self) -> bool:
        return not self._waiting and self._runner.wants_requests()

    def add(self, requests: list[Request]) -> None:
        self._waiting += (request for request in requests if request.media)
        plain = [request for request in requests if not request.media]
        self._passed_on |= dict.fromkeys(request.key for request in plain)
        self._runner.add(plain)

    @torch.inference_mode()
    def step(self) -> list[Update]:
        if self._waiting and self._runner.wants_requests() and (update := self._start(self._waiting.popleft())):
            return [update]
        updates = self._runner.step() if self._passed_on else []
        return [update._replace(prompt_tokens=self._passed_on.get(update.key)) for update in updates]

    def end(self, key: str) -> None:
        if key in self._passed_on:
            del self._passed_on[key]
            self._runner.end(key)

    def _start(self, request: Request) -> Update | None:
        try:
            seen = self._seen(request)
            if seen.continuations:
                return self._scored(seen)
        except RowError as error:
            return Update(request.key, [], str(error))
        except MemoryError:
            return Update(request.key, [], _OUT_OF_MEMORY)
        self._passed_on[seen.key] = len(seen.token_ids)
        self._runner.add([seen])
        return None

    def _seen(self, request: Request) -> SeenRequest:
        assert request.media
        media, settings = request.media, request.media["processor"]
        images = [decode(read_stored(file)) for file in media["files"]]
        inputs = self._processor.inputs(settings, media["prompt"], images)
        if "cross_attention_mask" in inputs:
            raise EngineError("this architecture attends to its images at every token, which only vllm does")
        plain, expanded = self._processor.plain_ids(settings, media["prompt"]), inputs["input_ids"][0].tolist()
        after_images = common_length(plain[::-1], expanded[::-1])
        replaced, images_end = len(plain) - after_images, len(expanded) - after_images
        if request.token_ids[:replaced] != plain[:replaced]:
            raise RowError("the processor's tokenizer is not the one in use. Remove the `tokenizer`, or the adapter's")
        token_ids = expanded[:images_end] + request.token_ids[replaced:]
        require_context(request, len(token_ids))
        features = []
        for file, image in zip(media["files"], images, strict=True):
            key = digest(file, settings)
            if key not in self._features:
                alone = inputs if len(images) == 1 else self._processor.inputs(settings, media["placeholder"], [image])
                self._features[key] = self._vision.encode(alone)
            self._features.move_to_end(key)
            features.append(self._features[key])
        while len(self._features) > max(_IMAGES_KEPT, 2 * len(images)):
            self._features.popitem(last=False)
        # The model must still be given pixels, but reads only their shape.
        hollow = {
            name: tensor.new_zeros(()).expand_as(tensor) for name, tensor in inputs.items() if name.startswith("pixel_")
        }
        return SeenRequest(
            **vars(dataclasses.replace(request, token_ids=token_ids)),
            inputs=inputs | hollow,
            features=features,
            images_digest=digest(media["files"], settings),
            # The last image's last token may be its placeholder, which both forms end with.
            images_end=images_end + len(self._processor.plain_ids(settings, media["placeholder"])),
        )

    def _scored(self, request: SeenRequest) -> Update:
        update = score_chains(request, functools.partial(self._vision.last_logits, request))
        tail, scored = request.continuations[0]
        return update._replace(prompt_tokens=len(request.token_ids) + len(tail) - scored)
