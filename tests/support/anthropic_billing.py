"""Bills a Messages request by Anthropic's rules for its prompt cache, at four characters a token."""

import json


class Billing:
    def __init__(self, min_tokens=1024):
        self.min_tokens, self.expiry = min_tokens, {}

    def usage(self, request, now):
        blocks = [("tool", tool) for tool in request.get("tools", [])] + _blocks("system", request.get("system", []))
        blocks += [block for turn in request["messages"] for block in _blocks(turn["role"], turn["content"])]
        prefixes, marks, key, total = [], [], hash(request["model"]), 0
        for role, block in blocks:
            text = json.dumps({name: value for name, value in block.items() if name != "cache_control"})
            key, total = hash((key, role, text)), total + len(text) // 4
            prefixes.append((key, total))
            if "cache_control" in block and total >= self.min_tokens:
                marks.append(len(prefixes))
        assert len(marks) <= 4
        reachable = [prefix for mark in marks for prefix in prefixes[max(mark - 20, 0) : mark]]
        found = max(((tokens, key) for key, tokens in reachable if now < self.expiry.get(key, 0)), default=(0, None))
        self.expiry |= dict.fromkeys([found[1], *(prefixes[mark - 1][0] for mark in marks)], now + 300)
        cached = prefixes[marks[-1] - 1][1] if marks else 0
        counts = {"cache_read_input_tokens": found[0], "cache_creation_input_tokens": cached - found[0]}
        return {"input_tokens": total - cached, "output_tokens": 0, **counts}


def _blocks(role, content):
    return [(role, block) for block in ([{"type": "text", "text": content}] if isinstance(content, str) else content)]
