"""Completions from an OpenAI-compatible server, such as vLLM."""

from __future__ import annotations

import math
import os
import re
import time
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

import msgspec
import requests

from torchrl_ext.errors import UsageError, notify
from torchrl_ext.llm.groups import Count
from torchrl_ext.llm.rollouts import Completion

# vLLM's own. Without the last three, it would sample as the model's generation_config.json says.
_EXTENSIONS = {
    "return_token_ids": True,
    "return_tokens_as_token_ids": True,
    "top_k": -1,
    "min_p": 0.0,
    "repetition_penalty": 1.0,
}
_SECONDS_TO_REPLY = 600


class _Logprobs(msgspec.Struct):
    tokens: list[str] | None = None
    token_logprobs: list[float | None] | None = None


class _Choice(msgspec.Struct):
    index: int
    text: str
    finish_reason: str | None = None
    token_ids: list[Count] | None = None
    logprobs: _Logprobs | None = None


class _Completions(msgspec.Struct):
    choices: list[_Choice]


class _Model(msgspec.Struct):
    id: str


class _Models(msgspec.Struct):
    data: list[_Model]


class _BadRequestError(UsageError):
    pass


class RemoteGenerator:
    """`tokenizer` is the trainer's. A key is sent only if `key_variable` names where it is."""

    version = None

    def __init__(
        self,
        url: str,
        tokenizer: Any,
        *,
        max_new_tokens: int,
        temperature: float = 1.0,
        model: str | None = None,
        key_variable: str | None = None,
        patience: float = 120,
    ) -> None:
        self.tokenizer, self._temperature, self._patience = tokenizer, temperature, patience
        self._url, self._key = _base_url(url), _read_key(key_variable)
        self._session = requests.Session()
        self._session.trust_env = False  # It would bring in a proxy, and passwords from ~/.netrc.
        if self._key:
            self._session.headers["Authorization"] = f"Bearer {self._key}"
        self._request = {"model": model or self._only_model(), "max_tokens": max_new_tokens}
        self._is_plain = self._has_warned = False

    def generate(
        self, prompts: Sequence[list[int]], n: int, greedy: bool = False
    ) -> list[list[Completion]]:
        temperature = 0 if greedy else self._temperature
        request = self._request | {"n": n, "temperature": temperature, "top_p": 1, "logprobs": 1}
        choices = sorted(self._complete(request, prompts), key=lambda choice: choice.index)
        if len(choices) != n * len(prompts):
            raise UsageError(f"{self._url} gave {len(choices)} of {n * len(prompts)} completions.")
        # Servers differ on whether log-probabilities are taken before the temperature or after.
        completions = [self._read(choice, with_logprobs=temperature == 1) for choice in choices]
        return [completions[start : start + n] for start in range(0, len(completions), n)]

    def close(self) -> None:
        self._session.close()

    def _complete(self, request: dict[str, Any], prompts: Sequence[list[int]]) -> list[_Choice]:
        """A server that refuses token ids or vLLM's extensions is asked in text, without them."""
        if not self._is_plain:
            try:
                extended = request | _EXTENSIONS | {"prompt": list(prompts)}
                return self._call("completions", _Completions, extended).choices
            except _BadRequestError:
                pass
        texts = [self.tokenizer.decode(prompt) for prompt in prompts]
        choices = self._call("completions", _Completions, request | {"prompt": texts}).choices
        self._is_plain = True
        return choices

    def _read(self, choice: _Choice, with_logprobs: bool) -> Completion:
        given = choice.logprobs or _Logprobs()
        named = [re.fullmatch(r"token_id:(\d{1,9})", token) for token in given.tokens or []]
        tokens = choice.token_ids or [int(match[1]) for match in named if match]
        if not tokens:
            return self._from_text(choice)
        text = self.tokenizer.decode(tokens, skip_special_tokens=True)
        if not _letters(text).startswith(_letters(choice.text)):
            raise UsageError(f"The model at {self._url} has another tokenizer than the trainer's.")
        logprobs = [p for p in given.token_logprobs or [] if p is not None and math.isfinite(p)]
        return Completion(
            tokens, logprobs if with_logprobs and len(logprobs) == len(tokens) else None
        )

    def _from_text(self, choice: _Choice) -> Completion:
        if not self._has_warned:
            notify(f"{self._url} gives no token ids, so its text is tokenised here.")
        self._has_warned = True
        tokens = self.tokenizer.encode(choice.text, add_special_tokens=False)
        has_stopped = choice.finish_reason == "stop" or not tokens
        return Completion(tokens + [self.tokenizer.eos_token_id] * has_stopped, None)

    def _only_model(self) -> str:
        names = [model.id for model in self._call("models", _Models).data]
        if len(names) != 1:
            raise UsageError(f"Choose a model of {self._url} with --server-model: {names!s:.300}")
        return names[0]

    def _call(self, path: str, reply: type, body: dict[str, Any] | None = None) -> Any:
        url = f"{self._url}/{path}"
        response = self._reach(url, body)
        if response.status_code in (401, 403):
            cause = "refuses the key" if self._key else "needs a key"
            raise UsageError(f"{url} {cause}. --key-env names the variable that holds it.")
        if response.status_code != 200:
            kind = _BadRequestError if response.status_code in (400, 422) else UsageError
            said = response.text.replace(self._key, "***") if self._key else response.text
            raise kind(f"{url} answers {response.status_code}: {said!r:.300}")
        try:
            return msgspec.json.decode(response.content, type=reply)
        except msgspec.DecodeError as error:
            raise UsageError(f"{url} does not answer as OpenAI's API does: {error}") from None

    def _reach(self, url: str, body: dict[str, Any] | None) -> requests.Response:
        """A server that is busy or restarting is tried again for `patience` seconds."""
        deadline, pause = time.monotonic() + self._patience, 0.1
        while True:
            try:
                response = self._session.request(
                    "POST" if body else "GET",
                    url,
                    json=body,
                    timeout=(10, _SECONDS_TO_REPLY),
                    allow_redirects=False,  # They could lead the prompts to any host.
                )
            except requests.RequestException as error:
                trouble = f"No server answers at {url} ({type(error).__name__})."
            else:
                if response.status_code != 429 and response.status_code < 500:
                    return response
                trouble = f"{url} answers {response.status_code}."
            if time.monotonic() >= deadline:
                raise UsageError(trouble)
            if pause == 0.1:
                notify(f"{trouble} Trying for {self._patience:g} s.")
            time.sleep(pause := min(2 * pause, 5))


def _base_url(url: str) -> str:
    if re.search("[@?#]", url):  # The message must not repeat what may be a secret.
        raise UsageError("Leave the key out of --server, and name its variable with --key-env.")
    base = (url if "://" in url else f"http://{url}").rstrip("/")
    try:
        requests.Session().get_adapter(base)
        requests.Request("GET", base).prepare()
    except ValueError:
        raise UsageError(f"--server is like http://127.0.0.1:8001/v1, not '{url}'.") from None
    return base if urlsplit(base).path else f"{base}/v1"


def _read_key(variable: str | None) -> str:
    key = os.environ.get(variable, "").strip() if variable else ""
    if variable and not re.fullmatch(r"[!-~]+", key):
        # The user may have typed the key itself, so the name is not repeated.
        raise UsageError("--key-env takes the name of an environment variable that holds a key.")
    return key


def _letters(text: str) -> str:
    """What any detokeniser agrees on."""
    return re.sub("[^A-Za-z0-9]", "", text)
