"""Replies for the recording server that are right only if it was shown the page with the answer."""

import json
import re

from tests.support.llm import same_picture

# Words of a question, the page of the sample report that answers it, and the answer.
FACTS = [
    ("split by region", 2, "North made 42 million euros, Islands 31, South 24 and West 13"),
    ("came last", 2, "West, with 13 million euros"),
    ("region led", 2, "North, with 42 million euros"),
    ("hydrogen?", 3, "The Skylark"),
    ("door code", 4, "The code is 7391"),
]
FIELDS = {"region": (2, "North"), "code": (4, 7391)}


class Reader:
    """Stands in for the list in `RecordingLlm.script`."""

    def __init__(self, llm, pages):
        self._llm = llm
        self._pages = pages

    def pop(self, _):
        request = self._llm.requests[-1]
        if "response_format" in request:
            return json.dumps({name: self._cell(*fact) for name, fact in FIELDS.items()})

        asked = [part.get("text", "") for role, part in self._llm.parts() if role == "user"]
        words, number, answer = next(fact for text in reversed(asked) for fact in FACTS if fact[0] in text)
        if asked[-1].startswith("Rewrite the question"):
            return f"Which region {words} in revenue?"
        for label, picture in self._llm.images():
            if same_picture(picture, self._pages[number - 1].image()):
                citation = re.match(r"\[\d+\]", label)
                return f"{answer} {citation[0]}." if citation and "tools" not in request else f"{answer}."
        results = [part["text"] for role, part in self._llm.parts() if role == "tool"]
        if results:
            return results[-1].splitlines()[0]
        if "tools" in request:
            argument, *_ = request["tools"][0]["function"]["parameters"]["properties"]
            return {argument: asked[-1]}
        return "The pages do not say."

    def _cell(self, number, value):
        for label, (_, picture) in enumerate(self._llm.images(), 1):
            if same_picture(picture, self._pages[number - 1].image()):
                return {"value": value, "page": label}
        return {"value": None, "page": None}
