"""Signs in a reply that its answer is not whole, or was not made from the whole request."""

import base64
import io

from PIL import Image

from colpali_rag.answer.prompt import ImagePart, Part
from colpali_rag.answer.replies import Reply

_CUT = {
    "length": "The answer was cut short by the token limit.",
    "content_filter": "The answer was cut short by the server's content filter.",
}
_WHOLE = (None, "stop", "eos", "eos_token", "end_turn", "stop_sequence")
_OLLAMA_CONTEXT = 4096
_MOST_CHARS_A_TOKEN = 8
_FEWEST_TOKENS_AN_IMAGE = 60
_PIXELS_A_TOKEN = 28 * 28  # Qwen-VL's.


def reply_warnings(reply: Reply, parts: list[Part]) -> list[str]:
    found = []
    if reply.schema_refusal:
        found.append(
            f"The schema was only in the prompt, and the server did not enforce it, since {reply.schema_refusal}"
        )
    if reply.finish_reason not in _WHOLE:
        found.append(
            _CUT.get(str(reply.finish_reason), f"The answer may be cut short: it ended by {reply.finish_reason!r}.")
        )
    if reply.usage and _dropped_the_start(reply, reply.usage.prompt_tokens, parts):
        found.append(
            f"The server read only {reply.usage.prompt_tokens:,} tokens, so it may have dropped the instructions and "
            "the best pages, as Ollama does when its context is too small. Start Ollama with "
            "OLLAMA_CONTEXT_LENGTH=16384, or lower k or max_image_size."
        )
    return found


def _dropped_the_start(reply: Reply, read: int, parts: list[Part]) -> bool:
    sizes = [
        Image.open(io.BytesIO(base64.b64decode(part.base64))).size for part in parts if isinstance(part, ImagePart)
    ]
    words = sum(len(part.text) for part in parts if not isinstance(part, ImagePart)) // _MOST_CHARS_A_TOKEN
    if 0 < read < words + _FEWEST_TOKENS_AN_IMAGE * len(sizes):
        return True
    # Models count images differently. So the prompt must also have come near the default context, as after a cut.
    likely = words + sum(width * height // _PIXELS_A_TOKEN for width, height in sizes)
    least = _OLLAMA_CONTEXT // 2 if "ollama" in reply.fingerprint or ":11434" in reply.server else _OLLAMA_CONTEXT - 8
    return least <= read <= _OLLAMA_CONTEXT < likely
