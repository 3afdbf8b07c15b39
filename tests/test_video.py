import base64
import os
import re

import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image, ImageSequence
from tasks import Constant

import tfvalue
from tfvalue import video
from tfvalue.errors import EnvironmentFailure, UsageError
from tfvalue.video import record


def scene(time):
    """A square that moves right, resting at every other step. Both sides are odd."""
    frame = np.full((21, 45, 3), (20, 60, 200), np.uint8)
    left = 10 * (time // 2)
    frame[5:15, left : left + 10] = (250, 240, 10)
    return frame


class Film(Constant):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012
    draw = staticmethod(scene)

    def render(self):
        return self.draw(self.time)


@pytest.fixture(scope="module")
def trainer():
    return tfvalue.Trainer(Film, "dqn", hidden=(8,))


def read_gif(path):
    with Image.open(path) as gif:
        frames = [frame.convert("RGB") for frame in ImageSequence.Iterator(gif)]
    return np.array(frames), [frame.info["duration"] for frame in frames]


def test_a_gif_holds_every_frame_exactly_at_the_environments_pace(trainer, tmp_path):
    result = record(trainer, tmp_path / "new" / "a.gif", episodes=2)
    frames, durations = read_gif(result.path)
    np.testing.assert_array_equal(frames, [scene(time) for time in range(6)] * 2)
    assert durations == [250] * 12
    assert (result.frames, result.returns) == (12, [5, 5])
    assert sum(read_gif(record(trainer, result.path, fps=30).path)[1]) == 200


@pytest.mark.parametrize(
    ("colours", "error"), [(1, 0), (2, 0), (3, 0), (17, 0), (256, 0), (300, 2)]
)
def test_a_gif_keeps_as_many_colours_as_it_can(colours, error, trainer, tmp_path, monkeypatch):
    def shades(time):
        labels = (np.arange(21 * 45).reshape(21, 45) + time) % colours
        return np.uint8(np.stack([labels % 7 + time, labels // 7 % 7, labels // 49], axis=2))

    monkeypatch.setattr(Film, "draw", staticmethod(shades))
    frames, _ = read_gif(record(trainer, tmp_path / "a.gif").path)
    np.testing.assert_allclose(np.int64(frames), [shades(time) for time in range(6)], atol=error)


def test_an_mp4_shows_the_same(trainer, tmp_path):
    result = record(trainer, tmp_path / "a.MP4")
    header, *frames = imageio_ffmpeg.read_frames(str(result.path))
    assert (header["size"], header["fps"]) == ((46, 22), 4)
    pixels = np.array([np.frombuffer(frame, np.uint8).reshape(22, 46, 3) for frame in frames])
    np.testing.assert_allclose(
        pixels[:, 10, [5, 15, 25]], [scene(time)[10, [5, 15, 25]] for time in range(6)], atol=40
    )
    assert result._repr_html_().startswith("<video ")


def test_a_notebook_gets_the_video_unless_it_is_too_large(trainer, tmp_path, monkeypatch):
    encoded = re.search(r'base64,(.*)"', record(trainer)._repr_html_())[1]
    assert base64.b64decode(encoded) == record(trainer, tmp_path / "a.gif").path.read_bytes()
    monkeypatch.setattr(video, "MOST_INLINE_BYTES", 10)
    assert record(trainer, tmp_path / "<b>.gif")._repr_html_().endswith("&lt;b&gt;.gif.")


def test_filming_stops_at_the_limit_and_says_so(trainer, caplog):
    assert record(trainer, max_frames=6).frames == 6
    assert not caplog.text
    assert record(trainer, episodes=1_000, max_frames=8).returns == [5, 1]
    assert "stops after 8 frames" in caplog.text


@pytest.mark.parametrize("name", ["a.gif", "a.mp4"])
@pytest.mark.parametrize(
    ("draw", "error"),
    [
        (lambda time: [scene(0)][time], EnvironmentFailure),
        (lambda time: scene(time) / 255, UsageError),
        (lambda time: None, UsageError),
    ],
)
def test_a_failure_leaves_the_old_file(trainer, tmp_path, monkeypatch, name, draw, error):
    monkeypatch.setattr(Film, "draw", staticmethod(draw))
    (tmp_path / name).write_text("old")
    with pytest.raises(error):
        record(trainer, tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"path": "a.avi"}, r"\.gif or \.mp4"),
        ({"fps": 0}, "fps must be"),
        ({"max_frames": 0}, "max_frames must be"),
        ({"episodes": 0}, "Cannot play 0 episodes"),
    ],
)
def test_mistakes_get_a_message(trainer, arguments, message):
    with pytest.raises(UsageError, match=message):
        record(trainer, **arguments)


def test_pygame_draws_with_no_screen_and_is_left_as_it_was(monkeypatch):
    for name in ("DISPLAY", "SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):
        monkeypatch.delenv(name, raising=False)
    trainer = tfvalue.Trainer("CartPole-v1", "dqn", hidden=(8,))
    result = record(trainer, seed=5)
    assert result.returns == trainer.evaluate(1, seed=5).returns == [result.frames - 1]
    assert "SDL_VIDEODRIVER" not in os.environ
