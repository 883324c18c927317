"""The pipelines by node name, each imported on first use."""

from importlib import import_module
from typing import Any

from ransac_perception.parameters.declarations import Config, get_declarations
from ransac_perception.pipelines.base import Pipeline
from ransac_perception.pipelines.warmup import WarmUpTask

_CLASSES = {
    "ground_removal": "ground_removal.GroundRemoval",
    "visual_odometry": "visual_slam.VisualSlamPipeline",
    "feature_tracker": "feature_tracker.FeatureTracking",
}
NODE_NAMES = tuple(_CLASSES)


def get_pipeline_type(name: str) -> type[Pipeline[Any]]:
    module_name, class_name = _CLASSES[name].split(".")
    module = import_module(f"ransac_perception.pipelines.{module_name}")
    pipeline_type: type[Pipeline[Any]] = getattr(module, class_name)
    return pipeline_type


def list_warm_up_tasks() -> list[WarmUpTask]:
    """The warm-up tasks of every node in every mode, for `run_warm_up_tasks`."""
    tasks: list[WarmUpTask] = []
    for pipeline_type in map(get_pipeline_type, reversed(NODE_NAMES)):  # odometry is the slowest
        for config in _list_config_variants(pipeline_type.config_type):
            tasks += pipeline_type(config).get_warm_up_tasks()
    return list(dict.fromkeys(tasks))


def _list_config_variants(config_type: type[Config]) -> list[Config]:
    """The default config, and one for each value of each enumerated or Boolean parameter."""
    variants = [config_type()]
    for name, parameter in get_declarations(config_type).items():
        is_boolean = isinstance(parameter.default, bool)
        values = (not parameter.default,) if is_boolean else parameter.choices
        variants += [variants[0].apply_changes({name: value}) for value in values]
    return variants
