import contextlib
import shutil
import sqlite3
import tracemalloc

import mcap.writer
import numpy as np
import pytest

from ransac_perception.bags.bag_reader import open_bag
from ransac_perception.bags.mcap_writer import write_bag
from ransac_perception.errors import InputError, MessageError
from ransac_perception.messages import builders, serialization
from support import bags


def make_image_records(count=40, side=300):
    rng = np.random.default_rng(0)
    for index in range(count):
        header = builders.make_header(10**9 + index * 10**8, "camera")
        time = builders.get_stamp(builders.make_pose_stamped(header, np.eye(4)))
        info = builders.make_camera_info(
            header, (side, side), np.diag([400.0, 400.0, 1.0]), [0.1] * 5
        )
        yield "/info", serialization.CAMERA_INFO, time, info
        pixels = rng.integers(16, size=(side, side), dtype=np.uint8)
        yield "/image", serialization.IMAGE, time + 1, builders.make_image(header, pixels, "mono8")


def write_plain_mcap(path, messages, **options):
    with path.open("wb") as file:
        writer = mcap.writer.Writer(file, chunk_size=200_000, **options)
        writer.start("ros2")
        channels = {}
        for topic, type_name, time, message in messages:
            if topic not in channels:
                schema = writer.register_schema(type_name, "ros2msg", b"")
                channels[topic] = writer.register_channel(topic, "cdr", schema)
            writer.add_message(
                channels[topic],
                time,
                bytes(serialization.serialize_message(message, type_name)),
                time,
            )
        writer.finish()
    return path


WRITERS = {
    "ours": write_bag,
    "mcap": bags.write_ros2_bag,
    "mcap zstd chunks": lambda p, m: bags.write_ros2_bag(p, m, "MCAP", "STORAGE"),
    "mcap lz4 chunks": lambda p, m: write_plain_mcap(
        p, m, compression=mcap.writer.CompressionType.LZ4
    ),
    "mcap no chunks": lambda p, m: write_plain_mcap(p, m, use_chunking=False),
    "mcap no index": lambda p, m: write_plain_mcap(p, m, index_types=mcap.writer.IndexType.NONE),
    "mcap by file": lambda p, m: bags.write_ros2_bag(p, m, "MCAP", "FILE"),
    "mcap by message": lambda p, m: bags.write_ros2_bag(p, m, "MCAP", "MESSAGE"),
    "sqlite": lambda p, m: bags.write_ros2_bag(p, m, "SQLITE3"),
    "sqlite by file": lambda p, m: bags.write_ros2_bag(p, m, "SQLITE3", "FILE"),
    "sqlite by message": lambda p, m: bags.write_ros2_bag(p, m, "SQLITE3", "MESSAGE"),
    "ros1": bags.write_ros1_bag,
    "ros1 bz2": lambda p, m: bags.write_ros1_bag(p, m, "BZ2"),
    "ros1 lz4": lambda p, m: bags.write_ros1_bag(p, m, "LZ4"),
}
RECORDS = list(make_image_records())
EXPECTED = [
    (topic, time, bytes(serialization.serialize_message(m, type_name)))
    for topic, type_name, time, m in RECORDS
]


def read_entries(path, *window):
    with open_bag(path) as bag:
        entries = [
            (
                e.channel.topic,
                e.time,
                bytes(serialization.serialize_message(e.decode_message(), e.channel.type)),
            )
            for e in bag.read_entries(bag.topics, *window)
        ]
        return entries, bag.get_faults()


def find_storage_file(path):
    return max(path.iterdir(), key=lambda p: p.stat().st_size) if path.is_dir() else path


@pytest.mark.parametrize("bag_format", WRITERS)
def test_every_format_reads_the_same_messages_when_complete_and_truncated(bag_format, tmp_path):
    path = WRITERS[bag_format](tmp_path / "a b", RECORDS)
    assert read_entries(path) == (EXPECTED, [])
    assert (
        read_entries(find_storage_file(path), RECORDS[10][2], RECORDS[20][2])[0] == EXPECTED[10:20]
    )

    original = find_storage_file(path).read_bytes()
    find_storage_file(path).write_bytes(original[: int(len(original) * 0.7)])
    entries, faults = read_entries(path)
    assert len(EXPECTED) / 2 < len(entries) < len(EXPECTED)
    for topic in "/image", "/info":  # SQLite can keep short messages after the last long one
        actual, expected = ([e for e in each if e[0] == topic] for each in (entries, EXPECTED))
        assert actual == expected[: len(actual)]
    assert "cut short" in faults[0]


@pytest.mark.parametrize("bag_format", ["mcap", "mcap zstd chunks", "sqlite", "ros1", "ros1 lz4"])
def test_random_corruption_raises_only_input_errors(bag_format, tmp_path):
    path = find_storage_file(WRITERS[bag_format](tmp_path / "bag", make_image_records(6, 20)))
    original, rng, outcomes = path.read_bytes(), np.random.default_rng(1), []
    offsets = np.flatnonzero(np.frombuffer(original, np.uint8))
    for _ in range(150):
        damaged = np.frombuffer(original, np.uint8).copy()
        damaged[rng.choice(offsets, 8)] = rng.integers(256, size=8)
        path.write_bytes(damaged[: rng.choice([len(original), rng.choice(offsets)])].tobytes())
        with contextlib.suppress(InputError), open_bag(path) as bag:
            for entry in bag.read_entries(
                [
                    t.name
                    for t in bag.get_topics_of_type(serialization.IMAGE, serialization.CAMERA_INFO)
                ]
            ):
                with contextlib.suppress(MessageError):
                    outcomes.append(entry.decode_message())
    assert outcomes


def test_damaged_chunk_loses_only_its_own_messages(tmp_path):
    path = write_plain_mcap(
        tmp_path / "a.mcap", RECORDS, compression=mcap.writer.CompressionType.NONE
    )
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 0xFF
    path.write_bytes(data)
    entries, faults = read_entries(path)
    assert set(entries) < set(EXPECTED) and entries[-1] == EXPECTED[-1]
    assert "damaged" in faults[0]


def test_split_files_are_merged_regardless_of_metadata(tmp_path):
    directory = bags.write_ros2_bag(tmp_path / "bag", RECORDS[:8])
    for part in range(1, 10):
        part_bag = bags.write_ros2_bag(tmp_path / f"bag_{part}", RECORDS[8 * part : 8 * part + 8])
        shutil.move(find_storage_file(part_bag), directory)
    assert read_entries(directory) == read_entries(directory / "metadata.yaml") == (EXPECTED, [])
    (directory / "metadata.yaml").write_text(
        "relative_file_paths: [" + "".join(f"p{i}.mcap, " for i in range(11))
    )
    assert read_entries(directory) == (
        EXPECTED,
        ["metadata.yaml lists 11 files and the bag has 10"],
    )
    (directory / "metadata.yaml").unlink()
    (directory / "bag_10.mcap").touch()
    assert read_entries(directory) == (
        EXPECTED,
        ["bag_10.mcap is empty or unreadable, and was skipped"],
    )


@pytest.mark.parametrize("bag_format", ["mcap", "sqlite", "ros1"])
def test_topics_written_sequentially_are_read_in_time_order(bag_format, tmp_path):
    assert (
        read_entries(WRITERS[bag_format](tmp_path / "bag", RECORDS[1::2] + RECORDS[::2]))[0]
        == EXPECTED
    )


def test_sqlite_without_definitions_and_with_write_ahead_log_is_read(tmp_path):
    path = find_storage_file(WRITERS["sqlite"](tmp_path / "bag", RECORDS[:-1]))
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript(
            "DROP TABLE message_definitions; DROP TABLE schema; PRAGMA journal_mode = WAL"
        )
        database.execute("INSERT INTO messages VALUES (NULL, 2, ?, ?)", EXPECTED[-1][1:])
        database.commit()
        shutil.copytree(path.parent, tmp_path / "crashed")
    assert read_entries(tmp_path / "crashed") == (EXPECTED, [])


def test_memory_is_independent_of_bag_size(tmp_path):
    path = write_bag(tmp_path / "bag", make_image_records(400))
    tracemalloc.start()
    with open_bag(path) as bag:
        size = sum(len(entry.data) for entry in bag.read_entries(bag.topics))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < size / 8


def test_latched_message_is_the_last_earlier_one_or_the_first(tmp_path):
    with open_bag(write_bag(tmp_path / "bag", RECORDS)) as bag:
        assert builders.get_stamp(bag.get_latched_message("/info", 0)) == RECORDS[0][2]
        assert (
            builders.get_stamp(bag.get_latched_message("/info", RECORDS[61][2])) == RECORDS[60][2]
        )


def test_written_bag_is_valid_for_indexed_and_streaming_mcap_readers(tmp_path):
    from mcap.reader import NonSeekingReader, SeekingReader

    path = find_storage_file(write_bag(tmp_path / "bag", RECORDS))
    for reader in SeekingReader, NonSeekingReader:
        with path.open("rb") as file:
            messages = reader(file, validate_crcs=True).iter_messages()
            assert [(c.topic, m.log_time, m.data) for _, c, m in messages] == EXPECTED


@pytest.mark.parametrize("fill", [b"\0", b"\xff"])
@pytest.mark.parametrize("side", [20, 100])  # rows within a page, and rows with overflow pages
def test_damaged_sqlite_page_loses_only_its_own_messages(side, fill, tmp_path):
    records = list(make_image_records(100, side))
    path = find_storage_file(WRITERS["sqlite"](tmp_path / "bag", records))
    original, page_size = path.read_bytes(), 4096
    page_count, fault_count = len(original) // page_size, 0
    for page in range(page_count // 2 - 4, page_count // 2 + 4):
        start, stop = page * page_size, (page + 1) * page_size
        path.write_bytes(original[:start] + fill * page_size + original[stop:])
        with open_bag(path) as bag:
            times = [entry.time for entry in bag.read_entries(bag.topics)]
            assert len(times) == len(records) or "damaged" in bag.get_faults()[0]
        assert len(records) - 12 <= len(times) == len(set(times))
        assert times[-1] == records[-1][2]
        fault_count += len(times) < len(records)
    assert fault_count


def step_clock_back(records, index, seconds):
    size = round(seconds * 1e9)
    return [(*r[:2], r[2] + 10**13 - size * (i >= index), r[3]) for i, r in enumerate(records)]


def read_stamps(path):
    with open_bag(path) as bag:
        entries = list(bag.read_entries(bag.topics))
        stamps = [builders.get_stamp(entry.decode_message()) for entry in entries]
        return stamps, bag.get_faults(), bag.compute_elapsed_seconds(bag.end)


@pytest.mark.parametrize("seconds", [0.15, 1.0, 3600.0])
@pytest.mark.parametrize("bag_format", ["ours", "mcap", "mcap no index", "sqlite", "ros1"])
def test_backward_clock_step_keeps_the_order_of_arrival(bag_format, seconds, tmp_path):
    path = WRITERS[bag_format](tmp_path / "bag", step_clock_back(RECORDS, 41, seconds))
    stamps, (fault,), duration = read_stamps(path)
    assert stamps == sorted(stamps) and len(stamps) == len(RECORDS)
    assert f"clock stepped back by {seconds:.2f} s" in fault
    assert duration == pytest.approx(3.9, abs=1e-6)


def test_backward_clock_step_between_split_files(tmp_path):
    records = step_clock_back(RECORDS, 40, 1.0)
    directory = bags.write_ros2_bag(tmp_path / "bag_0", records[:40])
    shutil.move(find_storage_file(bags.write_ros2_bag(tmp_path / "bag_1", records[40:])), directory)
    stamps, (fault,), _ = read_stamps(directory)
    assert stamps == sorted(stamps) and "stepped back" in fault


def test_misordered_messages_are_not_a_clock_step(tmp_path):
    records = RECORDS[:20] + RECORDS[22:26] + RECORDS[20:22] + RECORDS[26:]
    assert read_entries(write_bag(tmp_path / "bag", records)) == (EXPECTED, [])
