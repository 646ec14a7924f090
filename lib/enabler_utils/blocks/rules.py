"""The arithmetic that many families share, as pure functions that the port translates to C++.

Each keeps the order of operations that processors use, since another order can round to another size.
"""

import math
from typing import Literal

from enabler_utils.blocks.views import TEXT, Grid

Rounding = Literal["down", "up", "half_even", "half_up", "towards_zero"]


def whole(value: float, rounding: Rounding) -> int:
    if rounding == "down":
        return math.floor(value)
    if rounding == "up":
        return math.ceil(value)
    if rounding == "half_even":
        return round(value)
    if rounding == "half_up":
        return math.floor(value + 0.5)
    return int(value)


def or_zero(value: int | None) -> int:
    return 0 if value is None else value


# Sizes: each gives a height and a width.


def shortest_edge(height: int, width: int, edge: int, rounding: Rounding) -> tuple[int, int]:
    shorter = min(height, width)
    return whole(edge * height / shorter, rounding), whole(edge * width / shorter, rounding)


def inside(height: int, width: int, box_height: int, box_width: int, rounding: Rounding) -> tuple[int, int]:
    if box_width / width < box_height / height:
        return min(max(whole(height * (box_width / width), rounding), 1), box_height), box_width
    return box_height, min(max(whole(width * (box_height / height), rounding), 1), box_width)


def with_longer_side(height: int, width: int, edge: int, multiple: int, rounding: Rounding) -> tuple[int, int]:
    """The shorter side is rounded, and then raised to a multiple."""
    ratio = width / height
    shorter = whole(edge / ratio if width >= height else edge * ratio, rounding)
    shorter = max(math.ceil(shorter / multiple) * multiple, 1)
    return (shorter, edge) if width >= height else (edge, shorter)


def longest_edge(
    height: int, width: int, edge: int, box_height: int, box_width: int, multiple: int, cap: int, rounding: Rounding
) -> tuple[int, int]:
    """Without an edge, the size is the box."""
    if edge == 0:
        return box_height, box_width
    height, width = with_longer_side(height, width, edge, multiple, rounding)
    if cap > 0 and max(height, width) > cap:
        return with_longer_side(height, width, cap, 1, "down")
    return height, width


def whole_tokens(
    height: int, width: int, edge: int, box_height: int, box_width: int, patch: int, merge: int, rounding: Rounding
) -> tuple[int, int]:
    """Without an edge, the limit is the box."""
    if edge > 0:
        box_height, box_width = edge, edge
    unit = patch * merge
    shrink = max(height / box_height, width / box_width, 1.0)
    rows = whole(int(height / shrink) / unit, rounding)
    columns = whole(int(width / shrink) / unit, rounding)
    if rows == 0 or columns == 0:  # transformers refuses these too
        raise ValueError("it is too thin, and shrinks to nothing. Pad its shorter side")
    return rows * unit, columns * unit


def area_limits(
    height: int, width: int, least: int, most: int, patch: int, merge: int, most_ratio: int, rounding: Rounding
) -> tuple[int, int]:
    if most_ratio > 0 and max(height, width) > most_ratio * min(height, width):
        raise ValueError(f"it is too thin, as one side may be {most_ratio} times the other. Pad its shorter side")
    unit = patch * merge
    rows, columns = whole(height / unit, rounding), whole(width / unit, rounding)
    if rows * columns * unit * unit > most:
        shrink = math.sqrt(height * width / most)
        rows, columns = max(math.floor(height / shrink / unit), 1), max(math.floor(width / shrink / unit), 1)
    elif rows * columns * unit * unit < least:
        growth = math.sqrt(least / (height * width))
        rows, columns = math.ceil(height * growth / unit), math.ceil(width * growth / unit)
    return rows * unit, columns * unit


def to_canvas(
    height: int, width: int, tile: int, grid: tuple[int, int], enlarges: bool, rounding: Rounding
) -> tuple[int, int]:
    box_height, box_width = grid[0] * tile, grid[1] * tile
    if not enlarges:
        box_height, box_width = min(max(height, tile), box_height), min(max(width, tile), box_width)
    return inside(height, width, box_height, box_width, rounding)


# Grids: each gives rows and columns of square tiles.


def grids(least: int, most: int) -> list[tuple[int, int]]:
    """From the fewest tiles up, and of equal ones the narrowest first."""
    return [
        (count // columns, columns)
        for count in range(max(least, 1), most + 1)
        for columns in range(1, count + 1)
        if count % columns == 0
    ]


def covering_grid(height: int, width: int, tile: int) -> tuple[int, int]:
    height, width = with_longer_side(height, width, math.ceil(max(height, width) / tile) * tile, 1, "down")
    return math.ceil(height / tile), math.ceil(width / tile)


def listed_canvas(height: int, width: int, tile: int, canvases: list[list[int]]) -> tuple[int, int]:
    best, best_kept = canvases[0], -1
    for canvas in canvases:
        scale = min(canvas[0] / height, canvas[1] / width)
        kept = min(int(height * scale) * int(width * scale), height * width)
        if kept > best_kept or (kept == best_kept and canvas[0] * canvas[1] < best[0] * best[1]):
            best, best_kept = canvas, kept
    return best[0] // tile, best[1] // tile


def smallest_canvas(height: int, width: int, tile: int, most: int) -> tuple[int, int]:
    best, best_scale = (1, 1), 0.0
    for rows, columns in grids(1, most):
        scale = min(rows * tile / height, columns * tile / width)
        if (best_scale < 1 and scale > best_scale) or 1 <= scale < best_scale:
            best, best_scale = (rows, columns), scale
    return best


def closest_ratio(height: int, width: int, tile: int, least: int, most: int) -> tuple[int, int]:
    best, best_distance = (1, 1), math.inf
    for rows, columns in grids(least, most):
        distance = abs(width / height - columns / rows)
        is_filled = 2 * height * width > rows * columns * tile * tile
        if distance < best_distance or (distance == best_distance and is_filled):
            best, best_distance = (rows, columns), distance
    return best


# Inputs of vision models, and the order of their rows.


def bucketed_positions(side: int, learned: int) -> list[int]:
    """The place of each of side x side patches in a learned grid of positions."""
    # Since 4.55, transformers shrinks each coordinate slightly, so a patch on a boundary takes the lower index.
    buckets = [max(at * learned - 1, 0) // side for at in range(side)]
    return [row * learned + column for row in buckets for column in buckets]


def nearest_positions(rows: int, columns: int, learned: int, late: list[int]) -> list[int]:
    """The same for any grid. A patch that lies exactly on one of the `late` boundaries takes the lower index."""
    buckets = [
        [at * learned // side - int(at * learned % side == 0 and at * learned // side in late) for at in range(side)]
        for side in [rows, columns]
    ]
    return [row * learned + column for row in buckets[0] for column in buckets[1]]


def patches_by_token(rows: int, columns: int, merge: int) -> list[tuple[int, int]]:
    """The row and column of each patch of rows x columns tokens, with those of one token side by side."""
    return [
        (row * merge + down, column * merge + right)
        for row in range(rows)
        for column in range(columns)
        for down in range(merge)
        for right in range(merge)
    ]


def rotary_angles(rows: int, columns: int, merge: int, head_size: int, theta: float) -> list[list[float]]:
    half = head_size // 2
    frequencies = [1 / theta ** (at / half) for at in range(0, half, 2)]
    return [
        [row * frequency for frequency in frequencies] + [column * frequency for frequency in frequencies]
        for row, column in patches_by_token(rows, columns, merge)
    ]


def windows(rows: int, columns: int, side: int) -> list[int]:
    """The number of each token's window."""
    return [row // side * columns + column // side for row in range(rows) for column in range(columns)]


def window_order(rows: int, columns: int, side: int) -> list[int]:
    window_of = windows(rows, columns, side)
    return sorted(range(rows * columns), key=lambda token: window_of[token])


def window_groups(rows: int, columns: int, side: int, merge: int) -> list[int]:
    return [window for window in sorted(windows(rows, columns, side)) for _ in range(merge * merge)]


def merged_squares(rows: int, columns: int, merge: int) -> list[list[int]]:
    patches = [row * columns * merge + column for row, column in patches_by_token(rows, columns, merge)]
    return [patches[start : start + merge * merge] for start in range(0, len(patches), merge * merge)]


def unpadded(height: int, width: int, rows: int, columns: int, side: int) -> list[list[int]]:
    """A thumbnail, and then the lines of the joined tiles without those that show padding, each ended by -1."""
    lines, length, top, left = rows * side, columns * side, 0, 0
    if width * lines > length * height:
        top = (lines - height * length // width) // 2
    else:
        left = (length - width * lines // height) // 2
    order = [[at] for at in range(side * side)]
    for y in range(top, lines - top):
        for x in range(left, length - left):
            order.append([(1 + y // side * columns + x // side) * side * side + y % side * side + x % side])
        order.append([-1])
    return order


# Sequences, as NumPy computes them.


def linspace(first: float, last: float, count: int) -> list[float]:
    if count < 2:
        return [first] * count
    step = (last - first) / (count - 1)
    return [at * step + first for at in range(count - 1)] + [last]


def arange(start: float, stop: float, step: float) -> list[float]:
    return [start + at * step for at in range(math.ceil((stop - start) / step))]


# Positions.


def on_grid(kinds: list[int], layouts: list[Grid], frame_step: float, clears_frames: bool = False) -> list[list[int]]:
    """Time, row and column. Text counts on all three, and a picture follows its grid.

    Frames are `frame_step` apart for each second that they stand for. With 0, each frame is a picture of its own.
    The text after it goes on from its last row or column, and with `clears_frames` from its last frame too.
    """
    positions: list[list[int]] = [[], [], []]
    following, waiting, frames_done = 0, 0, 0
    while len(positions[0]) < len(kinds):
        grid = Grid(1, 1)
        if kinds[len(positions[0])] != TEXT and waiting < len(layouts):
            grid = layouts[waiting]
            frames_done += 1 if frame_step == 0 else grid.frames
            if frames_done == grid.frames:
                waiting, frames_done = waiting + 1, 0
        for frame in range(1 if frame_step == 0 else grid.frames):
            for at in range(grid.rows * grid.columns):
                positions[0].append(following + int(frame * frame_step * grid.seconds))
                positions[1].append(following + at // grid.columns)
                positions[2].append(following + at % grid.columns)
        following += max(grid.rows, grid.columns)
        if clears_frames:
            following = max(following, positions[0][-1] + 1)
    return positions


def within_pictures(kinds: list[int], layouts: list[Grid], margin: int) -> list[list[int]]:
    """A picture's tokens get their column, their row and its number. Others count, as do `margin` at each end."""
    positions = [list(range(len(kinds))) for _ in range(3)]
    start = 0
    for number, grid in enumerate(layouts):
        while kinds[start] == TEXT:
            start += 1
        for at in range(grid.rows * grid.columns):
            positions[0][start + margin + at] = at % grid.columns
            positions[1][start + margin + at] = at // grid.columns
            positions[2][start + margin + at] = number
        start += grid.rows * grid.columns + 2 * margin
    return positions
