"""Films an agent's episodes as a GIF or an MP4, encoding each frame as it comes."""

import base64
import contextlib
import dataclasses
import html
import importlib.util
import itertools
import logging
import math
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import GifImagePlugin, Image, ImageChops

from tfvalue.errors import UsageError
from tfvalue.runs.files import saving

MOST_INLINE_BYTES = 20_000_000
GIF_COLOURS = 256
MOST_FPS = 50  # Browsers slow down a GIF that is any faster.
ATARI_FPS = 15  # 60 frames a second, four to a step
TAGS = {
    ".gif": '<img alt="Recorded episodes" src="data:image/gif;base64,{}">',
    ".mp4": '<video controls autoplay loop muted src="data:video/mp4;base64,{}"></video>',
}

logger = logging.getLogger("tfvalue")


@dataclasses.dataclass(frozen=True)
class Video:
    """Plays inline in a notebook. `returns` are the rewards seen in each episode filmed."""

    path: Path | None
    frames: int
    returns: list[float]
    suffix: str = dataclasses.field(repr=False)
    inline: bytes | None = dataclasses.field(repr=False)

    def _repr_html_(self) -> str:
        if self.inline is None:
            where = self.path or "a file if you give a path"
            return html.escape(f"The video is too large to show here; find it in {where}.")
        return TAGS[self.suffix].format(base64.b64encode(self.inline).decode())


def record(
    trainer: Any,
    path: str | os.PathLike | None = None,
    episodes: int = 1,
    seed: int = 0,
    *,
    fps: float | None = None,
    max_frames: int = 3_000,
) -> Video:
    """Films greedy episodes, of which number i starts from `reset(seed=seed + i)`.

    Args:
        path: A .gif or .mp4 file. Without one, the video is only for showing in a notebook.
        fps: Frames a second; by default the environment's own.
        max_frames: Filming stops here, with a warning.
    """
    target = None if path is None else Path(path).expanduser()
    suffix = target.suffix.lower() if target else ".gif"
    _check(suffix, fps, max_frames)
    returns: list[float] = []
    with contextlib.ExitStack() as stack:
        stack.enter_context(_headless())
        file = stack.enter_context(saving(target)) if target else None
        draft = Path(stack.enter_context(tempfile.TemporaryDirectory()), f"video{suffix}")
        fps = fps or _natural_fps(trainer)
        moments = stack.enter_context(contextlib.closing(trainer.play(episodes, seed, render=True)))
        images = _images(itertools.islice(moments, max_frames), returns)
        frames = (_write_gif if suffix == ".gif" else _write_mp4)(draft, images, fps)
        if next(moments, None) is not None:
            logger.warning(
                f"The video stops after {frames:,} frames; max_frames sets that limit "
                "(--max-frames on the command line)."
            )
        if file:
            shutil.copyfileobj(stack.enter_context(draft.open("rb")), file)
        inline = draft.read_bytes() if draft.stat().st_size <= MOST_INLINE_BYTES else None
    return Video(target, frames, returns, suffix, inline)


def _check(suffix: str, fps: float | None, max_frames: int) -> None:
    if suffix not in TAGS:
        raise UsageError(f"A video's path must end in .gif or .mp4; got {suffix!r}.")
    if suffix == ".mp4" and not importlib.util.find_spec("imageio_ffmpeg"):
        raise UsageError("MP4 needs `pip install imageio-ffmpeg`; a .gif needs nothing more.")
    if fps is not None and not 1 <= fps <= MOST_FPS:
        raise UsageError(f"fps must be from 1 to {MOST_FPS}; got {fps}.")
    if max_frames < 1:
        raise UsageError(f"max_frames must be at least 1; got {max_frames}.")


@contextlib.contextmanager
def _headless() -> Iterator[None]:
    """Pygame opens a display and a sound card even to draw into an array."""
    unset = {"SDL_VIDEODRIVER", "SDL_AUDIODRIVER"} - os.environ.keys()
    os.environ.update(dict.fromkeys(unset, "dummy"))
    try:
        yield
    finally:
        for name in unset:
            del os.environ[name]


def _natural_fps(trainer: Any) -> float:
    if trainer.source.atari:
        return ATARI_FPS
    with trainer.source.spare_copies(trainer.options, 1, render=True) as copies:
        return min(copies.envs[0].metadata.get("render_fps") or 30, MOST_FPS)


def _images(moments: Iterator[Any], returns: list[float]) -> Iterator[Image.Image]:
    """Frames in RGB, all of the first one's size. Adds up `returns` along the way."""
    size = None
    for moment in moments:
        if moment.step == 0:
            returns.append(0.0)
        returns[-1] += float(moment.reward[0])
        try:
            image = Image.fromarray(np.asarray(moment.frame)).convert("RGB")
        except (TypeError, IndexError) as error:
            raise UsageError("render() must return a uint8 array of [height, width, 3].") from error
        size = size or image.size
        yield image.resize(size)


def _write_gif(path: Path, images: Iterator[Image.Image], fps: float) -> int:
    """Frame by frame, since `Image.save` would hold them all. Stores only what changed."""
    previous, count = None, 0
    with path.open("wb") as file:
        for count, image in enumerate(images, start=1):
            if previous is None:
                file.writelines(GifImagePlugin.getheader(image.quantize(), info={"loop": 0})[0])
                box = (0, 0, *image.size)
            else:
                box = ImageChops.difference(image, previous).getbbox() or (0, 0, 1, 1)
            # Delays are whole hundredths of a second, so spread the rounding.
            delay = 10 * (math.floor(100 * count / fps) - math.floor(100 * (count - 1) / fps))
            patch = _with_palette(image.crop(box))
            file.writelines(
                GifImagePlugin.getdata(
                    patch, box[:2], duration=delay, disposal=1, include_color_table=True
                )
            )
            previous = image
        file.write(b";")
    return count


def _with_palette(image: Image.Image) -> Image.Image:
    # Asking for no more colours than there are gives the same picture many times sooner.
    colours = image.getcolors(GIF_COLOURS)
    return image.quantize(len(colours) if colours else GIF_COLOURS, Image.Quantize.MAXCOVERAGE)


def _write_mp4(path: Path, images: Iterator[Image.Image], fps: float) -> int:
    import imageio_ffmpeg

    first, count = next(images), 0
    even_size = ["-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2"]  # which H.264 needs
    encoder = imageio_ffmpeg.write_frames(
        str(path), first.size, fps=fps, macro_block_size=1, output_params=even_size
    )
    with contextlib.closing(encoder):
        encoder.send(None)
        for image in itertools.chain([first], images):
            encoder.send(image.tobytes())
            count += 1
    return count
