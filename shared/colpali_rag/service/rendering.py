"""An answer's Markdown as HTML that loads nothing, links nowhere, and has a button for each citation."""

import html
import itertools
import re
import secrets

from markdown_it import MarkdownIt

from colpali_rag import Answer

# Without these rules, an address is shown as the model wrote it, and "[1]: ..." is no definition.
_MARKDOWN = MarkdownIt("js-default", {"html": False, "breaks": True}).disable(
    ["link", "image", "autolink", "reference"]
)


# Markdown would take the stars of 2*42*1 for emphasis, and the underscores of __init__ too.
_NOT_EMPHASIS = re.compile(r"(?<=[\w)%])(?<!\*)\*(?=[\w(])(?!_)|(?<=\d)\*\*(?=\d)|\b__[a-z]+__\b", re.ASCII)


def answer_html(answer: Answer) -> str:
    """Each button's `data-citation` is its place in `answer.citations`."""
    if answer.parsed is not None:
        return f"<pre><code>{html.escape(answer.text)}</code></pre>\n"
    secret = secrets.token_hex(8)  # So that no text can pass for a citation.
    pieces = []
    copied = 0
    for span, group in itertools.groupby(enumerate(answer.citations), lambda each: each[1].span):
        pieces.append(answer.text[copied : span[0]])
        pieces.extend(f"[{secret}x{at}]" for at, _ in group)
        copied = span[1]
    pieces.append(answer.text[copied:])

    def button(found: re.Match[str]) -> str:
        at = int(found[1])
        return f'<button type="button" data-citation="{at}">[{answer.citations[at].number}]</button>'

    star, underscore = f"{secret}s", f"{secret}u"
    text = _NOT_EMPHASIS.sub(lambda found: found[0].replace("*", star).replace("_", underscore), "".join(pieces))
    return re.sub(rf"\[{secret}x(\d+)\]", button, _render(text)).replace(star, "*").replace(underscore, "_")


def _render(text: str) -> str:
    tokens = _MARKDOWN.parse(text)
    for token in tokens:
        token.info = ""  # A fence's language is the only text that would reach an attribute.
        style = token.attrs.pop("style", None)  # The page's security policy forbids inline styles.
        if style:
            token.attrs["class"] = str(style).removeprefix("text-align:")
    return str(_MARKDOWN.renderer.render(tokens, _MARKDOWN.options, {}))
