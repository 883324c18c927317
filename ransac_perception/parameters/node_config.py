"""The settings that only a live node has. Replay reads this too, so it must not import rclpy."""

import dataclasses

from ransac_perception.parameters.declarations import Config, declare_parameter, validate_topic_name


@dataclasses.dataclass(frozen=True)
class NodeConfig(Config):
    autostart: bool = declare_parameter(
        True, "Configure and activate at start-up. Turn it off under a lifecycle manager."
    )
    tf_namespace: str = declare_parameter(
        "",
        "The namespace of the topics tf and tf_static, such as /robot1, or / for the global ones. "
        "Empty: detect it.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if namespace := self.tf_namespace.strip("/"):
            validate_topic_name("tf_namespace", namespace)
