import numpy as np
import pytest
from PIL import Image

import netkiln as nk

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), dtype="uint8")


def saved(folder, image, name="photo.png", **options):
    image.save(folder / name, **options)
    return folder / name


def test_every_layout_gets_mean_and_scale_in_the_networks_order(tmp_path):
    path, mean = saved(tmp_path, Image.fromarray(PIXELS), "café.PNG"), [104, 117, 123]
    expected = (PIXELS[..., ::-1] - np.array(mean)) / 2

    def read(*shape):
        return nk.read_photo(path, shape, mean=mean, scale=0.5, bgr=True)

    np.testing.assert_array_equal(read(1, 6, 8, 3), expected[None])
    np.testing.assert_array_equal(read(3, 6, 8), expected.transpose(2, 0, 1))
    np.testing.assert_array_equal(read(2, 3, 6, 8), [expected.transpose(2, 0, 1)] * 2)


def test_grey_and_colour_convert_both_ways(tmp_path):
    grey = saved(tmp_path, Image.fromarray(PIXELS[..., 0]), "grey.png")
    np.testing.assert_array_equal(nk.read_photo(grey, (3, 6, 8)), [PIXELS[..., 0]] * 3)
    colour = saved(tmp_path, Image.fromarray(PIXELS))
    np.testing.assert_allclose(nk.read_photo(colour, (6, 8)), PIXELS @ [0.299, 0.587, 0.114], atol=0.51)


@pytest.mark.parametrize("name", ["deep.png", "deep.tiff", "deep.pgm"])
def test_sixteen_bits_are_scaled_not_clipped(tmp_path, name):
    deep = np.linspace(0, 65535, 48).astype("uint16").reshape(6, 8)
    read = nk.read_photo(saved(tmp_path, Image.fromarray(deep), name), (1, 3, 6, 8), scale=1 / 255)
    np.testing.assert_allclose(read[0], [deep / 65535] * 3, atol=1e-6)


def test_transparent_parts_are_white_unless_the_network_takes_alpha(tmp_path):
    alpha = np.where(np.arange(8) < 4, 255, 0).astype("uint8") * np.ones((6, 1), "uint8")
    path = saved(tmp_path, Image.fromarray(np.dstack([PIXELS, alpha])))
    np.testing.assert_array_equal(nk.read_photo(path, (6, 8, 3)), np.where(alpha[..., None], PIXELS, 255))
    np.testing.assert_array_equal(nk.read_photo(path, (6, 8, 4), "uint8"), np.dstack([PIXELS, alpha]))


def test_a_photo_stored_on_its_side_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be shown a quarter turn clockwise
    path = saved(tmp_path, Image.fromarray(np.rot90(PIXELS)), exif=exif)
    np.testing.assert_array_equal(nk.read_photo(path, (6, 8, 3), "uint8"), PIXELS)


def test_refusals_name_the_cause(tmp_path):
    path = saved(tmp_path, Image.fromarray(PIXELS))
    (tmp_path / "cut.png").write_bytes(path.read_bytes()[:80])
    for arguments, options, message in [
        ((tmp_path / "cut.png", (3, 6, 8)), {}, "cannot read the image"),
        ((path, (1, 7, 6, 8)), {}, "not an image"),
        ((path, (3, 6, 8)), {"mean": [1, 2]}, "the mean has 2 values"),
        ((path, (3, 6, 8), "int8"), {}, "do not fit int8"),
    ]:
        with pytest.raises(nk.RunError, match=message):
            nk.read_photo(*arguments, **options)


def test_what_is_no_photo_is_refused(tmp_path):
    Image.new("I", (4, 4), 2**20).save(tmp_path / "wide.tiff")
    Image.new("RGB", (4, 4)).save(tmp_path / "program.png", "EPS")
    for name, cause in (("wide.tiff", "32-bit"), ("program.png", "cannot identify")):
        with pytest.raises(nk.RunError, match=cause):
            nk.read_photo(tmp_path / name, (3, 4, 4))
