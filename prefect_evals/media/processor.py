"""A model's own processor, which turns a prompt and its images into what the model takes."""

import functools
import json
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from prefect_evals.errors import EngineError, RowError
from prefect_evals.utils.json_text import JsonObject

SETTINGS_FILES = ("preprocessor_config.json", "processor_config.json")

ProcessorSettings = dict[str, JsonObject]
"""The contents of those files, by their names."""
ModelInputs = dict[str, Any]
"""Tensors for one text, by the names that the architecture gives them."""


def has_processor(config: Mapping[str, object], file_names: Collection[str]) -> bool:
    return bool(config.get("vision_config")) and any(name in file_names for name in SETTINGS_FILES)


def read_settings(folder: Path) -> ProcessorSettings:
    return {name: json.loads((folder / name).read_bytes()) for name in SETTINGS_FILES if (folder / name).exists()}


class Processor:
    """Each call brings its settings, since two folders with the same weights share an engine."""

    def __init__(self, folder: str, *, trust_remote_code: bool = False) -> None:
        self._folder = Path(folder)
        self._trust_remote_code = trust_remote_code
        self._with_settings = functools.lru_cache(maxsize=4)(self._load)

    def inputs(self, settings: ProcessorSettings, text: str, images: list[Any]) -> ModelInputs:
        processor = self._with_settings(json.dumps(settings))
        try:
            return dict(processor(text=[text], images=[images], add_special_tokens=False, return_tensors="pt"))
        except (ValueError, IndexError, RuntimeError) as error:
            raise RowError(f"the model's processor refused the images: {' '.join(str(error).split())[:300]}") from None

    def plain_ids(self, settings: ProcessorSettings, text: str) -> list[int]:
        """With each placeholder as it stands."""
        return list(self._with_settings(json.dumps(settings)).tokenizer.encode(text, add_special_tokens=False))

    def _load(self, settings: str) -> Any:
        from transformers import AutoProcessor

        with tempfile.TemporaryDirectory() as scratch:
            for file in self._folder.iterdir():
                if file.name not in SETTINGS_FILES:
                    Path(scratch, file.name).symlink_to(file)
            for name, content in json.loads(settings).items():
                Path(scratch, name).write_text(json.dumps(content))
            try:
                processor = AutoProcessor.from_pretrained(scratch, trust_remote_code=self._trust_remote_code)
            except (OSError, TypeError, ValueError, AttributeError) as error:
                cause = " ".join(str(error).split())[:300]
                raise EngineError(f"the model's processor does not load ({cause}). Restore its files") from None
        if not hasattr(processor, "image_processor"):
            raise EngineError("the model's processor takes no images. Restore its files")
        return processor


def count_image_tokens(
    folder: str, settings: ProcessorSettings, placeholder: str, sizes: list[tuple[int, int]], trust_remote_code: bool
) -> list[int]:
    """A worker's job: the tokens that an image of each size takes, unless the processor refuses that size."""
    from PIL import Image

    processor, counts = Processor(folder, trust_remote_code=trust_remote_code), []
    for size in sizes:
        try:
            counts.append(processor.inputs(settings, placeholder, [Image.new("RGB", size)])["input_ids"].shape[1])
        except RowError:
            continue
    return counts
