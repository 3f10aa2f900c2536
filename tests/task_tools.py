"""A tokenizer whose tokens can be read off, a scripted model, and servers on loopback."""

import contextlib
import functools
import gzip
import json
import string
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import torch

from torchrl_ext.llm.rollouts import Completion

TEMPLATE = (
    "{% for m in messages %}<{{ m.role }}>{{ m.content }}<end>\n{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)


@functools.cache
def spelling_tokenizer(template=TEMPLATE):
    """A token for each character, and one for "42", which can therefore be spelt in two ways."""
    from tokenizers import Tokenizer, decoders, models
    from transformers import PreTrainedTokenizerFast

    vocabulary = {token: index for index, token in enumerate([*string.printable, "42"])}
    inner = Tokenizer(models.BPE(vocabulary, [("4", "2")]))
    inner.decoder = decoders.Fuse()
    inner.add_special_tokens(["<user>", "<assistant>", "<end>"])
    return PreTrainedTokenizerFast(
        tokenizer_object=inner, eos_token="<end>", chat_template=template
    )


class Scripted:
    """Gives the replies in order, each a list of tokens by name."""

    version = 7

    def __init__(self, *replies, template=TEMPLATE):
        self.tokenizer, self.calls = spelling_tokenizer(template), []
        self._replies = iter(replies)

    def generate(self, prompts, n, greedy=False):
        self.calls.append((prompts, n))
        return [[self._next() for _ in range(n)] for _ in prompts]

    def _next(self):
        tokens = self.tokenizer.convert_tokens_to_ids(list(next(self._replies)))
        return Completion(tokens, [-0.5] * len(tokens))


@contextlib.contextmanager
def json_server(answer):
    """Serves `answer(path, body)`, a status and a reply. Gives its address and the requests."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            data = gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data
            body = json.loads(data) if data[:1] == b"{" else data
            seen.append((self.path, self.headers, body))
            status, reply = answer(self.path, body)
            encoded = json.dumps(reply).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(encoded)))
            if status == 307:
                self.send_header("Location", reply)
            self.end_headers()
            self.wfile.write(encoded)

        def do_GET(self):
            self.do_POST()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", seen
        finally:
            server.shutdown()


def completions_api(network, tokenizer, dialect="vllm"):
    """An `answer` for `json_server`, as "vllm", an "older vllm" or a server of "text" gives it."""

    @torch.no_grad()
    def choice(index, prompt, body):
        prompt = tokenizer.encode(prompt) if isinstance(prompt, str) else prompt
        tokens, logprobs, rng = [], [], torch.Generator().manual_seed(index)
        while len(tokens) < body["max_tokens"] and tokenizer.eos_token_id not in tokens:
            of_all = network(torch.tensor([prompt + tokens])).logits[0, -1].log_softmax(-1)
            chances = (of_all / body["temperature"]).softmax(-1)
            tokens.append(chances.multinomial(1, generator=rng).item())
            logprobs.append(of_all[tokens[-1]].item())
        names = tokenizer.convert_ids_to_tokens(tokens)
        return {
            "index": index,
            "text": tokenizer.decode(tokens, skip_special_tokens=True),
            "finish_reason": "stop" if tokenizer.eos_token_id in tokens else "length",
            "token_ids": tokens if dialect == "vllm" else None,
            "logprobs": {
                "tokens": [f"token_id:{t}" for t in tokens] if dialect == "older vllm" else names,
                "token_logprobs": logprobs,
            },
        }

    def answer(path, body):
        if path == "/v1/models":
            return 200, {"data": [{"id": "tiny"}]}
        if dialect == "text" and ("top_k" in body or not isinstance(body["prompt"][0], str)):
            return 400, {"error": {"message": "Unrecognized request argument"}}
        each = [prompt for prompt in body["prompt"] for _ in range(body["n"])]
        return 200, {"choices": [choice(i, prompt, body) for i, prompt in enumerate(each)][::-1]}

    return answer
