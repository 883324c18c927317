"""The settings of ground segmentation."""

import dataclasses
import functools
from typing import NamedTuple

from ransac_perception.errors import ParameterError
from ransac_perception.ground.terrain_config import TerrainConfig
from ransac_perception.parameters.declarations import declare_parameter


class Preset(NamedTuple):
    step_height: float
    max_slope_deg: float
    grass_height: float


class Limits(NamedTuple):
    step_height: float
    max_slope_deg: float
    grass_height: float
    drop_height: float


BY_PRESET = -1.0
PRESETS = {
    "road": Preset(0.10, 20.0, 0.0),
    "indoor": Preset(0.05, 12.0, 0.0),
    "off_road": Preset(0.20, 30.0, 0.4),
}
_MINIMA = Limits(0.01, 1.0, 0.0, 0.02)
_DROP_STEPS = 1.5


@dataclasses.dataclass(frozen=True)
class GroundConfig(TerrainConfig):
    preset: str = declare_parameter(
        "road",
        "Gives step_height, max_slope_deg and grass_height where they are -1: "
        + "; ".join(f"{name} {s:g}, {m:g}, {g:g}" for name, (s, m, g) in PRESETS.items())
        + ".",
        choices=PRESETS,
    )
    step_height: float = declare_parameter(
        BY_PRESET, "The highest step that is still ground, in metres.", BY_PRESET, 1.0
    )
    drop_height: float = declare_parameter(
        BY_PRESET,
        "The smallest descent that is a drop, in metres. -1 is 1.5 times step_height.",
        BY_PRESET,
        2.0,
    )
    max_slope_deg: float = declare_parameter(
        BY_PRESET, "The steepest slope that is still ground.", BY_PRESET, 45.0
    )
    grass_height: float = declare_parameter(
        BY_PRESET,
        "How much higher, in metres, points may be ground where it is rough all over, as in grass. "
        "Lower obstacles hide there. 0 is off.",
        BY_PRESET,
        1.0,
    )
    base_height: float = declare_parameter(
        BY_PRESET,
        "The height of base_frame's origin above the floor, in metres. -1 allows 0 to 0.6.",
        BY_PRESET,
        10.0,
    )
    single_plane: bool = declare_parameter(
        False, "Fit one plane to the whole scan, for flat floors."
    )
    up: tuple[float, ...] = declare_parameter(
        (0.0,) * 3, "The up direction in the cloud's frame. All zeros: by the mounting, or else +z."
    )
    body_box: tuple[float, ...] = declare_parameter(
        (0.0,) * 6,
        "The robot's own body, whose points are invalid: lowest x, y, z, then highest x, y, z, in "
        "metres. In base_frame if the mounting is known, or else in the cloud's frame.",
        -100.0,
        100.0,
    )
    max_trials: int = declare_parameter(10_000, "RANSAC trials for a whole scan.", 1, 10_000_000)
    confidence: float = declare_parameter(
        0.99,
        "The probability of an all-inlier sample at which a plane search stops.",
        0.5,
        0.999999,
    )
    seed: int = declare_parameter(0, "Seeds every scan's searches.", 0, 2**31 - 1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(low > high for low, high in zip(self.body_box[:3], self.body_box[3:], strict=True)):
            raise ParameterError(
                f"body_box must give its lowest x, y, z before its highest, not {self.body_box}"
            )
        for name, minimum in zip(Limits._fields, _MINIMA, strict=True):
            if BY_PRESET < (value := getattr(self, name)) < minimum:
                raise ParameterError(f"{name} must be -1 or at least {minimum:g}, not {value:g}")

    @functools.cached_property
    def limits(self) -> Limits:
        """The effective values, with the preset's in place of -1."""
        given = {name: value for name in Preset._fields if (value := getattr(self, name)) >= 0}
        preset = PRESETS[self.preset]._replace(**given)
        has_drop_height = self.drop_height >= 0
        return Limits(
            *preset, self.drop_height if has_drop_height else _DROP_STEPS * preset.step_height
        )
