import json

import pytest
from project import CONFIG
from seeing import picture, save_processor
from tiny import EOS


@pytest.fixture
def seer(project):
    """The project, whose stand-in model has a processor, and whose folder has three pictures."""
    folder = project.model()
    save_processor("idefics3", folder)
    (folder / "config.json").write_text(json.dumps(CONFIG | {"vision_config": {"hidden_size": 8}, "eos_token_id": EOS}))
    for seed, name in enumerate("abc"):
        picture(seed).save(project.folder / f"{name}.png")
    return project
