"""`simulate` on a generated log of 6 KB lines, a fifth of them repeats."""

import argparse
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support import traces


def write_log(path, count, prompts):
    rng = random.Random()
    manuals = [traces.prose(rng, 1020) for _ in range(prompts)]
    template = json.dumps(
        traces.line(0, traces.instructed("SYSTEM", "QUESTION"), "KEY", tokens=(111, 222)) | {"timestamp": 333}
    )
    with path.open("w") as log:
        for number in range(count):
            own = random.Random(number - rng.randrange(1, 5000) if rng.random() < 0.25 else number)
            values = {
                "111": own.randrange(1000, 2000),
                "222": rng.randrange(50, 900),
                "333": traces.START + number // 10,
            }
            values |= {
                "SYSTEM": own.choice(manuals),
                "QUESTION": traces.prose(own, 12),
                "KEY": f"key-{own.randrange(9)}",
            }
            text = template
            for name, value in values.items():
                text = text.replace(f": {name}" if name.isdigit() else name, f":{value}" if name.isdigit() else value)
            log.write(text + "\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=1_000_000)
    parser.add_argument("--semantic", action="store_true", help="with the semantic tier, and one system prompt")
    options = parser.parse_args()
    lines, more = options.lines, ["--semantic", "--scope", "project"] * options.semantic
    with tempfile.TemporaryDirectory() as folder:
        write_log(log := Path(folder, "log.jsonl"), lines, prompts=1 if options.semantic else 20)
        began = time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-m", "tokentriage", "simulate", log, "--json", *more], capture_output=True, check=True
        )
        seconds, used = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
        print(f"{lines:,} lines of {log.stat().st_size / lines:,.0f} bytes: {json.loads(done.stdout)['counts']}")
    print(
        f"{lines / seconds:,.0f} lines a second ({lines / (used.ru_utime + used.ru_stime):,.0f} a CPU second), {used.ru_maxrss / 1024:,.0f} MB"
    )


if __name__ == "__main__":
    main()
