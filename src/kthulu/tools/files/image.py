"""An image, made small enough for a local vision model."""

import base64
import io
import re
import warnings

from kthulu.protocol.errors import ToolError
from kthulu.protocol.messages import Image
from kthulu.protocol.tool import Output

MAX_SIDE = 1280
"""Text in a screenshot stays legible, at about a thousand tokens."""
MAX_PIXELS = 100_000_000
MAX_PNG_BYTES = 500_000
_SIGNATURE = re.compile(
    rb"\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|BM....\0\0\0\0|II\*\0|MM\0\*|....ftypavif",
    re.DOTALL,
)


def is_image(data: bytes) -> bool:
    return _SIGNATURE.match(data) is not None


def read_image(name: str, data: bytes, *, vision: bool) -> Output:
    from PIL import Image as Pillow
    from PIL import ImageOps

    try:
        with warnings.catch_warnings(action="ignore"):  # they would land on the user's screen
            opened = Pillow.open(io.BytesIO(data))
            width, height = opened.size
            about = f"{name} is a {opened.format} image of {width}x{height} pixels"
            if not vision:
                return Output(f"{about}. This model reads only text, so it cannot see it.")
            if width * height > MAX_PIXELS:
                raise ToolError(f"{about}, over the limit of 100 million. Scale it down first.")
            picture = ImageOps.exif_transpose(opened)
            if picture.mode.startswith("I"):  # 16 bits of grey, which converting would clip
                picture = picture.point(lambda value: value / 256)
            picture = picture.convert("RGBA")
            picture.thumbnail((MAX_SIDE, MAX_SIDE), Pillow.Resampling.LANCZOS)
    except (OSError, ValueError, SyntaxError, Pillow.DecompressionBombError) as error:
        raise ToolError(f"{name} is a damaged or oversized image: {error}") from None
    # Servers drop transparency, which leaves dark text on black.
    flat = Pillow.new("RGB", picture.size, "white")
    flat.paste(picture, mask=picture)
    for kind in ("jpeg",) if opened.format == "JPEG" else ("png", "jpeg"):
        flat.save(encoded := io.BytesIO(), kind, quality=88)
        if encoded.tell() <= MAX_PNG_BYTES:
            break
    scaled = f", shown at {flat.width}x{flat.height}" * (max(width, height) > MAX_SIDE)
    image = Image(f"image/{kind}", base64.b64encode(encoded.getvalue()).decode())
    return Output(f"{about}{scaled}.", images=(image,))
