"""Replay one bag into one output directory."""

import contextlib
import dataclasses
import functools
import itertools
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ransac_perception.bags.bag_reader import Bag, open_bag
from ransac_perception.errors import InputError
from ransac_perception.ground.elevation_map import ElevationMap
from ransac_perception.ground.elevation_map_image import render_map_image
from ransac_perception.messages.builders import NANOSECONDS_PER_SECOND
from ransac_perception.messages.previews import PREVIEW_PORTS
from ransac_perception.pipelines.frame_result import FrameResult
from ransac_perception.pipelines.warmup import run_warm_up_tasks
from ransac_perception.replay.console import print_line
from ransac_perception.replay.ground_truth import Reference, ReferenceLoader
from ransac_perception.replay.interrupt import capture_stop_signals
from ransac_perception.replay.map_results import write_map_results
from ransac_perception.replay.node_selection import ReplayNode, ReplayPlan
from ransac_perception.replay.options import ReplayOptions
from ransac_perception.replay.output_bag import OutputBag
from ransac_perception.replay.output_directory import reserve_output_directory
from ransac_perception.replay.player import Player
from ransac_perception.replay.recorder import RunRecorder, name_node_files
from ransac_perception.replay.result_files import OUTPUT_BAG, Summary
from ransac_perception.replay.statistics import FrameRecord
from ransac_perception.replay.thumbnails import VideoExporter, encode_data_url, render_thumbnail

_BAR_FORMAT = "{percentage:3.0f}%|{bar}| {n:.1f}/{total:.1f} s of the bag [{elapsed}<{remaining}]"
_RATE_SAMPLE_COUNT = 20
_DEFAULT_VIDEO_RATE_HZ = 10.0


def replay_bag(
    path: Path, directory: Path, options: ReplayOptions, verbose: bool = False
) -> Summary:
    """Write the results and return their summary. `verbose` prints the inputs and the progress.

    Raises `InputError` or `OSError` if the run cannot start. After that, `status` in the summary
    is `complete`, `interrupted`, or `failed` with an `error`.
    """
    with open_bag(path) as bag:
        plan = ReplayPlan(bag, options)
        run = _ReplayRun(bag, plan, directory, options)
        inputs = [path, *options.input_paths, *plan.list_parameter_files()]
        with reserve_output_directory(directory, run.output_names, inputs):
            if verbose:
                for line in *(node.format_inputs() for node in plan.nodes), *plan.notes:
                    print_line(line)
            run_warm_up_tasks(t for node in plan.nodes for t in node.pipeline.get_warm_up_tasks())
            for node in plan.nodes:
                node.pipeline.warm_up()  # also loads a map
            with capture_stop_signals() as stop_event:
                run.process_messages(stop_event.is_set, show_progress=verbose)
                return run.write_results()


class _ReplayRun:
    def __init__(self, bag: Bag, plan: ReplayPlan, directory: Path, options: ReplayOptions) -> None:
        self._bag, self._plan, self._directory, self._options = bag, plan, directory, options
        odometers = [node for node in plan.nodes if node.is_odometer]
        fraction = (plan.stop - plan.start) / (bag.end + 1 - bag.start)
        counts = {n.name: bag.topics[n.primary_topic].message_count for n in plan.nodes}
        self._recorder = RunRecorder(
            directory,
            {name: round(fraction * count) for name, count in counts.items()},
            [node.name for node in odometers],
        )
        self._reference = self._load_reference(odometers)
        self._player = Player(bag, plan, self._handle_result)
        self._output_bag: OutputBag | None = None
        self._videos: dict[str, VideoExporter] = {}
        video_nodes = [
            node.name
            for node in sorted(plan.nodes, key=lambda node: not node.is_odometer)
            if options.export_video and not node.pipeline.outputs.keys().isdisjoint(PREVIEW_PORTS)
        ]
        self._video_names = name_node_files(video_nodes, "inliers{}.mp4")
        mappers = [node.name for node in odometers if "~/map_pose" in node.pipeline.outputs]
        self._optimized_names = name_node_files(mappers, "trajectory_optimized{}.tum")
        self._map_names = name_node_files(mappers, "site{}.map")
        self._elevation_maps: dict[str, ElevationMap] = {}
        self.output_names = list(self._recorder.output_names)
        for names in self._video_names, self._optimized_names, self._map_names:
            self.output_names += names.values()
        self.output_names += [OUTPUT_BAG] if options.bag_content != "none" else []

    def process_messages(self, should_stop: Callable[[], bool], show_progress: bool) -> None:
        plan, player, start_time = self._plan, self._player, time.monotonic()
        start_s = player.seconds
        total = (plan.stop - 1 - plan.start) / NANOSECONDS_PER_SECOND
        interval = 0.1 if sys.stderr.isatty() else 10.0  # a log file keeps every update
        bar = tqdm(
            total=total, bar_format=_BAR_FORMAT, mininterval=interval, disable=not show_progress
        )
        try:
            with contextlib.ExitStack() as stack, bar:
                self._open_files(stack)
                for _ in player.play_messages():
                    bar.update(player.seconds - start_s - bar.n)
                    if should_stop():
                        self._recorder.outcome["status"] = "interrupted"
                        return
                for node in plan.nodes:
                    if self._output_bag:
                        self._output_bag.write_status(node, player.time)
                bar.update(total - bar.n)
        except OSError as error:
            self._recorder.record_write_error(error)
        finally:
            self._recorder.outcome["processing_s"] = time.monotonic() - start_time

    def write_results(self) -> Summary:
        recorder, faults = self._recorder, self._bag.get_faults()
        recorder.problems += faults
        nodes = {node.name: self._summarize_node(node) for node in self._plan.nodes}
        if recorder.outcome["status"] == "complete" and not any(
            n["frames"] for n in nodes.values()
        ):
            cause = "; ".join(["the replayed time range contains no frame", *faults])
            recorder.outcome |= {"status": "failed", "error": cause}
        return recorder.write_results(
            {
                "bag": str(self._bag.path),
                "start_s": self._bag.compute_elapsed_seconds(self._plan.start),
                "duration_s": (self._player.time - self._plan.start) / NANOSECONDS_PER_SECOND,
                "notes": self._plan.notes,
                "nodes": nodes,
            }
        )

    def _load_reference(self, odometers: list[ReplayNode]) -> Reference | None:
        """The reference of `--reference`, or else a dataset's ground truth."""
        source, dataset = self._options.reference, self._bag.dataset
        if not odometers:
            if source:
                self._recorder.problems.append(
                    "--reference is unused: visual_odometry does not run"
                )
            return None
        topic, base_frame = odometers[0].primary_topic, odometers[0].pipeline.config.base_frame
        frame = self._plan.topics.get_frame(topic)
        loader = ReferenceLoader(self._bag, self._plan.tf, base_frame, topic, frame)
        if source:
            return loader.load_reference(source)
        try:
            if dataset and dataset.ground_truth:
                return loader.load_reference(str(dataset.ground_truth))
        except InputError as error:
            self._recorder.problems.append(f"the dataset's ground truth is unused: {error}")
        return None

    def _open_files(self, stack: contextlib.ExitStack) -> None:
        self._recorder.open_files(stack)
        if OUTPUT_BAG in self.output_names:
            self._output_bag = OutputBag(self._directory / OUTPUT_BAG, self._plan, self._options)
            stack.callback(self._output_bag.close)
        for node in self._plan.nodes:
            if name := self._video_names.get(node.name):
                video = VideoExporter(
                    self._directory / name, self._measure_rate(node.primary_topic)
                )
                self._videos[node.name] = stack.enter_context(contextlib.closing(video))

    def _measure_rate(self, topic: str) -> float:
        entries = self._bag.read_entries([topic], self._plan.start)
        times = [entry.time for entry in itertools.islice(entries, _RATE_SAMPLE_COUNT)]
        period = np.median(np.diff(times)) / NANOSECONDS_PER_SECOND if len(times) > 1 else 0.0
        return float(np.clip(round(1 / period, 1), 1, 120)) if period else _DEFAULT_VIDEO_RATE_HZ

    def _handle_result(self, node: ReplayNode, result: FrameResult, is_frame: bool) -> None:
        seconds = result.frame.arrival if result.frame else self._player.seconds
        render_image = functools.partial(render_thumbnail, result)
        if is_frame:
            pose = getattr(result.result, "pose", None) if node.is_odometer else None
            is_scaled = pose is None or bool(result.result.scaled)
            record = FrameRecord(result.health, seconds, pose, is_scaled, render_image)
            self._recorder.add_frame(node.name, record)
            self._recorder.add_pose(node.name, record)
            if (elevation_map := getattr(result.result, "elevation_map", None)) is not None:
                self._elevation_maps[node.name] = elevation_map
            if node.name in self._videos:
                self._videos[node.name].add_frame(result, seconds)
        else:
            self._recorder.statistics[node.name].incidents.add_fault(result.health, seconds, str)
        if self._output_bag:
            self._output_bag.write_outputs(node, result, self._player.time)

    def _summarize_node(self, node: ReplayNode) -> Summary:
        if node.name in self._elevation_maps:
            image = encode_data_url(render_map_image(self._elevation_maps[node.name]))
            self._recorder.images[node.name] = {"The elevation map after the last scan.": image}
        return {
            **({"mode": node.mode} if node.mode else {}),
            "topics": node.ports,
            **self._recorder.summarize_node(node.name, self._reference),
            **(self._write_map_results(node) if node.name in self._map_names else {}),
            "bad_messages": node.pipeline.counts["bad_messages"],
            "parameters": dataclasses.asdict(node.pipeline.config),
        }

    def _write_map_results(self, node: ReplayNode) -> Summary:
        try:
            summary, self._recorder.series_extras[node.name] = write_map_results(
                node.pipeline,
                self._directory / self._optimized_names[node.name],
                self._directory / self._map_names[node.name],
                self._recorder.statistics[node.name],
                self._reference,
            )
        except (InputError, OSError) as error:
            self._recorder.record_write_error(error)
            return {}
        return summary
