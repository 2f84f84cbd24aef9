"""A provider's account on loopback, which keeps files, batches, conversations and background responses."""

import itertools
import json
import re
from email.parser import BytesParser
from urllib.parse import parse_qsl

from tests.support import replies
from tests.support.provider import Script

_numbers = itertools.count(1)


def form_of(call):
    message = BytesParser().parsebytes(f"content-type: {call.headers['content-type']}\r\n\r\n".encode() + call.body)
    return {
        part.get_param("name", header="content-disposition"): part.get_payload(decode=True)
        for part in message.get_payload()
    }


class Account:
    """Set it as a `Provider`'s `answer` and `account`. A job runs until `finish` is called."""

    def __init__(self):
        self.objects, self.contents, self._requests = {}, {}, {}

    def __call__(self, call):
        kind, name, action = re.search(
            r"/(files|batches|responses|conversations)(?:/([^/]+))?(?:/(.+))?$", call.path
        ).groups()
        kind = "message_batches" if "/messages/" in call.path else kind
        if not name:
            return self._list(kind, call) if call.method == "GET" else self._create(kind, call)
        if name not in self.objects:
            return Script({"error": {"message": "No such object."}}, 404)
        if action in ("content", "results"):
            return Script(self.contents[name], headers={"content-type": "application/octet-stream"})
        if action == "cancel":
            self.objects[name] |= {"status": "cancelled"}
        if call.method == "DELETE":
            return Script({"id": self.objects.pop(name)["id"], "deleted": True})
        return Script(self.objects[name])

    def add(self, kind, **fields):
        name = f"{kind}_{next(_numbers)}"
        self.objects[name] = {"id": name, "object": kind} | fields
        return self.objects[name]

    def _create(self, kind, call):
        if kind == "files":
            made = self.add(kind, purpose=(form := form_of(call)).get("purpose", b"").decode())
            self.contents[made["id"]] = form["file"]
        elif kind == "responses" and not call.json.get("background"):
            made = self.add(kind)
            made |= replies.response("Done.", call.json["model"], made["id"])
        elif kind == "message_batches":
            made = self.add(kind, processing_status="in_progress", results_url=None)
        else:
            made = self.add(kind, **call.json | {"status": "queued", "output": [], "usage": None})
        self._requests[made["id"]] = call
        return Script(made)

    def _list(self, kind, call):
        query, found = (
            dict(parse_qsl(call.query)),
            [one for one in reversed(self.objects.values()) if one["object"] == kind],
        )
        after = query.get("after") or query.get("after_id")
        rest = found[[one["id"] for one in found].index(after) + 1 :] if after else found
        page = rest[: int(query.get("limit", 20))]
        ends = {"first_id": page and page[0]["id"], "last_id": page and page[-1]["id"]}
        return Script({"object": "list", "data": page, "has_more": len(page) < len(rest), **ends})

    def finish(self, name, usages=None, served_as=None):
        """`usages` has one for each of a batch's requests, and None for one that failed."""
        job = self.objects[name]
        if job["object"] == "responses":
            job |= replies.response("Done.", job["model"], name)
        elif job["object"] == "batches":
            asked = [json.loads(line) for line in self.contents[job["input_file_id"]].splitlines()]
            lines = [
                {
                    "custom_id": one["custom_id"],
                    "response": {
                        "status_code": 200 if usage else 400,
                        "body": replies.response("Done.", one["body"]["model"], self.add("responses")["id"])
                        if one.get("url") == "/v1/responses"
                        else replies.chat("Done.", served_as or one["body"]["model"], usage),
                    },
                }
                for one, usage in zip(asked, usages or [replies.USAGE] * len(asked), strict=True)
            ]
            job |= {"status": "completed", "output_file_id": self.add("files")["id"]}
            self.contents[job["output_file_id"]] = b"\n".join(map(replies.dumps, lines))
        else:
            usage = {"input_tokens": 1200, "output_tokens": 350, "service_tier": "batch"}
            lines = [
                {
                    "custom_id": one["custom_id"],
                    "result": {"type": "succeeded", "message": replies.message("Done.", one["params"]["model"], usage)},
                }
                for one in self._requests[name].json["requests"]
            ]
            self.contents[name] = b"".join(replies.dumps(line) + b"\n" for line in lines)
            job |= {
                "processing_status": "ended",
                "results_url": f"https://provider.invalid/v1/messages/batches/{name}/results",
            }
