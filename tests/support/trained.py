"""Models with trained weights, and their exports. They are downloaded, so only slow tests and benchmarks use them."""

from enabler_utils.core.storage import cache_dir
from enabler_utils.models.environment import environment_for
from enabler_utils.models.export import export_model
from enabler_utils.models.source import resolve_model
from enabler_utils.runners.runner import Runner
from support import assembled

_ON_THE_HUB = {
    "smolvlm": "HuggingFaceTB/SmolVLM-256M-Instruct",
    "smolvlm2": "HuggingFaceTB/SmolVLM2-256M-Video-Instruct",
}
NAMES = (*(f"llava-{tower}" for tower in assembled.TOWERS), *_ON_THE_HUB)


def runner(name, model):
    source = resolve_model(_ON_THE_HUB.get(model) or str(assembled.llava(model.removeprefix("llava-"))))
    environment, target = environment_for(source.files), cache_dir() / "test-exports" / f"{model}-fp32"
    if name == "transformers":
        return Runner(name, source.folder, python_path=environment.python_path)
    export = export_model(source, target, environment=environment, log=target.with_name(f"{target.name}.log"))
    return Runner(name, export, python_path=environment.python_path if name == "optimum" else ())
