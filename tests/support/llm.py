"""An OpenAI-compatible server on loopback that records what it is sent."""

import base64
import io
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from PIL import Image

ANSWER = "The code is 7391 [1]."


class RecordingLlm:
    """`script` holds the next replies: text, a tool call as a dict, or a function of the request handler."""

    def __init__(self):
        self.requests, self.headers, self.paths, self.script = [], [], [], []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.llm = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def parts(self, at=-1):
        """(role, part) for everything in one request."""
        for message in self.requests[at]["messages"]:
            content = message.get("content") or []
            for part in [{"type": "text", "text": content}] if isinstance(content, str) else content:
                yield message["role"], part

    def text(self, at=-1):
        return "\n".join(part["text"] for _, part in self.parts(at) if part["type"] == "text")

    def images(self, at=-1):
        """(label, picture) in order, where the label is the text directly before the picture."""
        found, before = [], None
        for role, part in self.parts(at):
            if part["type"] == "image_url":
                assert role == "user" and before is not None
                header, data = part["image_url"]["url"].split(",")
                assert header == "data:image/jpeg;base64"
                found.append((before, Image.open(io.BytesIO(base64.b64decode(data)))))
            before = part.get("text")
        assert not has_base64(self.text(at))
        return found

    def assert_saw(self, pages, at=-1):
        """These pages and no others, in this order, each directly after its own label."""
        sent = self.images(at)
        assert len(sent) == len(pages)
        for (label, picture), page in zip(sent, pages, strict=True):
            assert page.file_name in label
            assert re.search(rf"page(_number:)? {page.number}\b", label), label
            assert same_picture(picture, page.image())


def has_base64(text):
    return bool(re.search(r"[A-Za-z0-9+/]{200}", text))


def same_picture(one, other):
    first, second = (np.asarray(each.convert("RGB").resize((128, 128)), float) for each in (one, other))
    return np.abs(first - second).mean() < 1


def status(code, body="", **headers):
    return lambda handler: handler.reply(code, "application/json", body, **headers)


def events(*chunks):
    return lambda handler: handler.reply(200, "text/event-stream", "".join(f"data: {c}\n\n" for c in chunks))


def chunk(delta, finish=None, key="delta"):
    choice = {"index": 0, key: {"role": "assistant", **delta}, "finish_reason": finish}
    return json.dumps({"id": "1", "created": 0, "model": "vlm", "choices": [choice]}, ensure_ascii=False)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        llm = self.server.llm
        body = self.body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        llm.requests.append(body)
        llm.headers.append(self.headers)
        llm.paths.append(self.path)
        reply = llm.script.pop(0) if llm.script else ANSWER
        if callable(reply):
            return reply(self)
        if isinstance(reply, dict):
            tools = [tool["function"] for tool in body["tools"]]
            fitting = (tool for tool in tools if reply.keys() <= tool["parameters"].get("properties", {}).keys())
            function = {"name": next(fitting, tools[0])["name"], "arguments": json.dumps(reply)}
            call = {"index": 0, "id": f"call{len(llm.requests)}", "type": "function", "function": function}
            whole, finish = {"tool_calls": [call]}, "tool_calls"
            deltas = [whole]
        else:
            whole, finish = {"content": reply}, "stop"
            deltas = [{"content": piece} for piece in re.findall(r"\S+\s*", reply)]
        if body.get("stream"):
            return events(*map(chunk, deltas), chunk({}, finish), "[DONE]")(self)
        return self.reply(200, "application/json", chunk(whole, finish, "message"))

    def reply(self, code, kind, body, **headers):
        self.send_response(code)
        for name, value in {"Content-Type": kind, **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass
