# For diagnostic_aggregator, whose /diagnostics_agg feeds rqt_robot_monitor.
/**:
  ros__parameters:
    path: Perception
    # One analyser for all nodes, whatever their names: an analyser that matches nothing is an
    # error. A node that stops reporting becomes stale, which is an error too.
    nodes:
      type: diagnostic_aggregator/GenericAnalyzer
      path: Nodes
      contains: [": health"]
