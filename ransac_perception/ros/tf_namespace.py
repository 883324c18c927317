"""Select the namespace of the tf topics. Nav2 moves them into each robot's namespace."""

from pathlib import PurePosixPath

from rclpy.node import Node

from ransac_perception.pipelines.base import TF_INPUTS


class TfNamespaceSelector:
    def __init__(self, node: Node, configured: str) -> None:
        """An empty `configured` enables detection, unless a remapping rule covers tf."""
        self._node = node
        self.prefix = f"/{configured.strip('/')}".rstrip("/")  # "" for the global topics
        is_remapped = any(node.resolve_topic_name(topic) != topic for topic in TF_INPUTS)
        self._is_final = bool(configured) or is_remapped

    def get_topic(self, port: str) -> str:
        """The topic of an input or output port, before remapping."""
        return self.prefix + port if port in TF_INPUTS else port

    def detect_namespace(self, input_topic: str, search_graph: bool) -> bool:
        """Select the innermost namespace of the node, or else of its input, that has tf_static.

        With `search_graph`, a node outside any namespace also accepts the only tf_static there is.
        Returns whether `prefix` has changed, which it does at most once.
        """
        if self._is_final:
            return False
        node = self._node
        names = (node.get_fully_qualified_name(), input_topic)
        candidates = [
            str(path) for name in names for path in list(PurePosixPath(name).parents)[:-1]
        ]
        if search_graph and node.get_namespace() == "/" and not self._has_static_tf(""):
            others = self.list_other_namespaces()
            candidates += others if len(others) == 1 else []
        prefix = next(filter(self._has_static_tf, candidates), None)
        if prefix is None:
            return False
        self.prefix, self._is_final = prefix, True
        node.get_logger().info(f"using {prefix}/tf and {prefix}/tf_static")
        return True

    def list_other_namespaces(self) -> list[str]:
        """The namespaces, other than the selected one, in which tf_static is published."""
        selected = self._node.resolve_topic_name(self.get_topic("/tf_static"))
        return [
            topic.removesuffix("/tf_static") or "/"
            for topic, _ in self._node.get_topic_names_and_types()
            if topic.endswith("/tf_static") and topic != selected
            if self._node.count_publishers(topic)
        ]

    def _has_static_tf(self, prefix: str) -> bool:
        return bool(self._node.count_publishers(f"{prefix}/tf_static"))
