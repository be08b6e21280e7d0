"""Time the index pass over a corpus of `make_corpus.py`, beside bare JSON decoding, and check its answers.

python -m tests.bench.read_corpus CORPUS
"""

import json
import sys
import time
from pathlib import Path

import msgspec

from seshmagic.harnesses.reading import describe, index_block, start
from tests.harnesses.transcripts import FORMAT_OF, tokens

BLOCK_BYTES = 256 * 1024


def blocks(raw):
    begin = 0
    while begin < len(raw):
        end = raw.find(b"\n", begin + BLOCK_BYTES) + 1 or len(raw)
        yield raw[begin:end]
        begin = end


def main(corpus):
    truth = json.loads((corpus / "truth.json").read_bytes())
    seconds = dict.fromkeys(("index", "describe", "decode"), 0.0)
    decoder, largest_state, text_bytes = msgspec.json.Decoder(), 0, 0

    def timed(name, function, *arguments):
        began = time.process_time()
        result = function(*arguments)
        seconds[name] += time.process_time() - began
        return result

    for session in truth["sessions"]:
        source_format, raw = FORMAT_OF[session["source"]], (corpus / session["path"]).read_bytes()
        header = timed("describe", describe, source_format, raw)
        state, requests = start(source_format, session["session_id"]), []
        for block in blocks(raw):
            timed("decode", decoder.decode_lines, block)
            indexed = timed("index", index_block, state, block)
            state = indexed.state
            requests += indexed.summary.requests
            largest_state, text_bytes = max(largest_state, len(state)), text_bytes + len(indexed.text)
        totals, spent = indexed.totals, tokens(requests)
        found = {
            "session_id": header.session_id,
            "parent_id": header.parent_session_id,
            "records": totals.records,
            "prompts": totals.prompts + totals.task_prompts,
            "requests": len({request.request_key for request in requests}),
            "tool_calls": totals.tool_calls,
            "tool_errors": totals.tool_errors,
            "file_edits": totals.file_edits,
            "tokens": {name: spent[name] or 0 for name in session["tokens"]},
        }
        if session | found != session or header.last_ts_ms != indexed.header.last_ts_ms:
            sys.exit(f"wrong answer for {session['path']}: {found}")
    megabytes = truth["totals"]["bytes"] / 1e6
    print(f"{len(truth['sessions'])} transcripts, {megabytes:.0f} MB: every answer is right")
    print(
        f"index pass {seconds['index']:.2f} CPU s, {seconds['index'] / seconds['decode']:.1f}x bare decoding"
    )
    print(f"describe {seconds['describe']:.2f} CPU s")
    print(f"searchable text {text_bytes / 1e6:.0f} MB, largest state {largest_state} bytes")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
