"""What topic names indicate about the sensors: namespaces, similarity and stereo sides."""

import itertools
import re

_SIDE_WORDS = (("left", "right"), ("l", "r"))


def split_words(topic: str) -> list[str]:
    return re.findall(r"[a-z]+|\d+", topic.lower())


def has_any_word(topic: str, *words: str) -> bool:
    return not set(words).isdisjoint(split_words(topic))


def strip_transport_suffix(topic: str) -> str:
    return re.sub(r"/compressed(Depth)?$", "", topic)


def get_namespace(topic: str) -> str:
    return strip_transport_suffix(topic).rpartition("/")[0]


def compute_name_similarity(a: str, b: str) -> tuple[bool, int, int]:
    """A sort key: the same namespace, the number of common leading words, and of common words."""
    words_a, words_b = split_words(a), split_words(b)
    prefix_length = sum(itertools.takewhile(bool, map(str.__eq__, words_a, words_b)))
    return get_namespace(a) == get_namespace(b), prefix_length, len({*words_a} & {*words_b})


def classify_stereo_names(left: str, right: str) -> str:
    """How the names mark a stereo pair: "word" (left, right), "number" (cam0, cam1) or ""."""
    pairs = itertools.zip_longest(split_words(left), split_words(right), fillvalue="")
    differences = {(a, b) for a, b in pairs if a != b}
    if not differences or not all(_is_successor(*pair) for pair in differences):
        return ""
    return "number" if differences.isdisjoint(_SIDE_WORDS) else "word"


def _is_successor(a: str, b: str) -> bool:
    return (a.isdigit() and b.isdigit() and int(b) == int(a) + 1) or (a, b) in _SIDE_WORDS


def rank_right_candidates(left: str, topics: list[str]) -> list[str]:
    """The topics that may be the right camera of `left`, without those that pair with another."""
    others = [topic for topic in topics if topic != left]
    candidates = [
        topic
        for topic in others
        if classify_stereo_names(left, topic)
        or not any(classify_stereo_names(other, topic) for other in others)
    ]
    return sorted(
        candidates,
        key=lambda t: (bool(classify_stereo_names(left, t)), compute_name_similarity(left, t)),
        reverse=True,
    )
