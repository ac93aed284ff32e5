"""Sizes past which input is refused before memory is spent on it. docs/inputs.md lists them."""

MAX_RANKS = 1 << 24
MAX_HOSTS = 1 << 20
MAX_CPU_INDEX = (1 << 16) - 1
MAX_TREE_DEPTH = 64
MAX_NAME_LENGTH = 255
MAX_FILE_BYTES = 1 << 32
MAX_ROW_LENGTH = 1 << 22

# Real traffic files shrink 3 to 30 times and a dense matrix of zeros about 500 times; deflate tops out near 1,000.
# Below the floor any ratio is harmless.
MAX_EXPANSION_RATIO = 200
EXPANSION_FLOOR_BYTES = 1 << 28


def expansion_limit(compressed_bytes: int) -> int:
    """The most bytes that a compressed file of this size may unpack to."""
    return max(EXPANSION_FLOOR_BYTES, compressed_bytes * MAX_EXPANSION_RATIO)
