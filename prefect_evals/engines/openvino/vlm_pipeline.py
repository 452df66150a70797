"""GenAI's stateful pipeline for images, the only one on an NPU. It tokenizes, and resizes images, by itself."""

import functools
import itertools
import re
from pathlib import Path
from typing import Any

import numpy as np
import openvino
import openvino_genai as genai

from prefect_evals.engines.openvino.pipeline import Loader
from prefect_evals.engines.worker.detokenizer import Detokenizer
from prefect_evals.engines.worker.protocol import Request
from prefect_evals.errors import EngineError, RowError
from prefect_evals.media.images import decode, read_stored
from prefect_evals.media.processor import ProcessorSettings, read_settings


class VlmLoader(Loader):
    def load_stateful(self, adapter: str | None) -> Any:
        if adapter:
            raise EngineError("the stateful pipeline applies none beside images. Set `merge: true`")
        self._detokenizer = Detokenizer(str(self._load_config.tokenizer))
        return self.load(genai.VLMPipeline, None)

    def generate(self, pipeline: Any, request: Request, streamer: Any) -> None:
        config, media = self.config(request), request.media
        config.apply_chat_template = False
        if not media:
            pipeline.generate(self._detokenizer.decode(request.token_ids), generation_config=config, streamer=streamer)
            return
        if media["processor"] != self._processor_settings:
            raise RowError(
                "OpenVINO has these weights loaded with another folder's processor. Run each in its own spec"
            )
        numbers = itertools.count()
        prompt = re.sub(re.escape(media["placeholder"]), lambda _: f"<ov_genai_image_{next(numbers)}>", media["prompt"])
        images = [openvino.Tensor(np.array(decode(read_stored(file)))[None]) for file in media["files"]]
        pipeline.generate(prompt, images=images, generation_config=config, streamer=streamer)

    @functools.cached_property
    def _processor_settings(self) -> ProcessorSettings:
        return read_settings(Path(self._load_config.original_folder or ""))

    def _create(self, kind: Any, **arguments: Any) -> Any:
        return kind(self._folder, **arguments)
