"""Atropos's trajectory API, over HTTP."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import math
import time
import uuid
from collections.abc import Awaitable, Callable
from typing import Annotated, Any

import msgspec
from aiohttp import web

from torchrl_ext import access
from torchrl_ext.errors import notify
from torchrl_ext.llm.groups import Count, ScoredGroup
from torchrl_ext.llm.hub import payloads
from torchrl_ext.llm.hub.exchange import Exchange, Parcel
from torchrl_ext.llm.hub.journal import as_json
from torchrl_ext.llm.hub.limits import Limits
from torchrl_ext.llm.hub.messages import Admission, Env, EnvId, RefusedError, Trainer

_BODIES_HELD, _LEAST_BYTES_HELD, _LARGEST_REGISTRATION = 2, 32 << 10, 1 << 20
_NO_EXAMPLE = dict.fromkeys(ScoredGroup.__struct_fields__, ())


class _Query(msgspec.Struct):
    env_id: Count | None = None
    step: Count | None = None
    wait: Annotated[float, msgspec.Meta(ge=0, le=3600)] | None = None
    run_id: str = ""


class Api:
    def __init__(self, exchange: Exchange, limits: Limits, token: str, metrics_port: int) -> None:
        self._exchange, self._limits = exchange, limits
        self._token, self._metrics_port = token, metrics_port
        self._largest, self._bytes_held = int(limits.max_body_mb * 2**20), 0
        self._arrival, self._departure = asyncio.Event(), asyncio.Event()
        self._notify_once = functools.lru_cache(64)(notify)
        self._routes: dict[str, Callable[[web.BaseRequest], Awaitable[Any]]] = {
            "GET /": self._root,
            "POST /register": self._register,
            "POST /register-env": self._register_env,
            "POST /disconnect-env": self._disconnect_env,
            "POST /scored_data": self._scored_data,
            "POST /scored_data_list": self._scored_data_list,
            "GET /batch": self._batch,
            "GET /status": self._status,
            "GET /status-env": self._status_env,
            "GET /info": self._info,
            "GET /wandb_info": self._wandb_info,
            "GET /latest_example": self._latest_example,
            "GET /reset_data": self._reset_data,
            "POST /finish": self._finish,
            "GET /trainer": self._trainer,
        }

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        route = self._routes.get(f"{request.method} {request.path}")
        try:
            if refusal := access.refusal(request.headers, self._token):
                raise RefusedError(*refusal)
            if route is None:
                is_known = any(name.split()[1] == request.path for name in self._routes)
                raise RefusedError(405 if is_known else 404, f"Use {', '.join(self._routes)}.")
            reply = await route(request)
        except RefusedError as error:
            if route and error.status != 503:  # Atropos's envs show the status, but not why.
                self._notify_once(f"Refused {request.path}: {error}")
            response = _json({"detail": str(error)}, error.status)
            if error.status == 503:
                response.headers["Retry-After"] = "1"
            return response
        except ConnectionError:
            return web.Response(status=400)
        return reply if isinstance(reply, web.StreamResponse) else _json(reply)

    async def _root(self, request: web.BaseRequest) -> Any:
        return {"message": "AtroposLib API", "server": "torchrl-ext hub"}

    async def _register(self, request: web.BaseRequest) -> Any:
        self._exchange.register(await self._read(request, Trainer, _LARGEST_REGISTRATION))
        _wake(self._departure)
        return {"uuid": uuid.uuid4().int}

    async def _register_env(self, request: web.BaseRequest) -> Any:
        env = await self._read(request, Env, _LARGEST_REGISTRATION)
        run = self._exchange.run
        if not (self._exchange.is_started and (trainer := run.trainer)):
            return {"status": "wait for trainer to start"}
        env_id, name = self._exchange.register_env(env)
        admission = Admission(
            env_id=env_id,
            wandb_name=name,
            checkpoint_dir=trainer.checkpoint_dir,
            starting_step=run.step,
            checkpoint_interval=trainer.save_checkpoint_interval,
            num_steps=trainer.num_steps,
            trainer=trainer,
            run_key=run.key,
            metrics_port=self._metrics_port,
        )
        reply = msgspec.structs.asdict(admission)
        if trainer.batch_size % env.group_size:
            reply["notice"] = (
                f"{name!r} makes groups of {env.group_size}, which add up to no batch of "
                f"{trainer.batch_size} without groups of another size."
            )
            notify(reply["notice"])
        return reply

    async def _disconnect_env(self, request: web.BaseRequest) -> Any:
        env_id = (await self._read(request, EnvId)).env_id
        if not self._exchange.run.env(env_id):
            return {"status": "failure", "error": f"No env is registered with `env_id` {env_id}."}
        self._exchange.presence.leave(env_id)
        self._exchange.queue.unpark(env_id)
        _wake(self._arrival)
        return {"status": "success"}

    async def _scored_data(self, request: web.BaseRequest) -> Any:
        parcel = self._exchange.pack(await self._read(request, ScoredGroup))
        if buffer_sizes := await self._take(request, [parcel]):
            return {"status": "buffered", "buffer_size": buffer_sizes[0]}
        return {"status": "received"}

    async def _scored_data_list(self, request: web.BaseRequest) -> Any:
        parcels = list(map(self._exchange.pack, await self._read(request, list[ScoredGroup])))
        reply = {"status": "received", "groups_processed": len(parcels)}
        if buffer_sizes := await self._take(request, parcels):
            reply |= {"buffered": len(buffer_sizes), "last_buffer_size": buffer_sizes[-1]}
        return reply

    async def _take(self, request: web.BaseRequest, parcels: list[Parcel]) -> list[int]:
        """Atropos's envs drop a group at a 4xx or a third 5xx, but wait 300 s for an answer."""
        if not self._exchange.has_room(parcels):
            wait, key = _query(request).wait, self._exchange.run.key
            deadline = time.monotonic() + (self._limits.hold_seconds if wait is None else wait)
            length = _LEAST_BYTES_HELD + sum(len(parcel.data) for parcel in parcels)
            self._bytes_held += length
            is_over = self._bytes_held > max(_BODIES_HELD * self._largest, 32 << 20)
            try:
                while not self._exchange.has_room(parcels):
                    if request.transport is None:  # Its sender has left, and will not try again.
                        deadline = math.inf
                    if is_over or not await _woken(self._departure, deadline):
                        raise RefusedError(503, "The queue is full. Send the groups again.")
                    if self._exchange.run.key != key:
                        raise RefusedError(410, "A new run began while the groups waited.")
            finally:
                self._bytes_held -= length
        buffer_sizes = self._exchange.add(parcels)
        _wake(self._arrival)
        return buffer_sizes

    async def _batch(self, request: web.BaseRequest) -> Any:
        query, exchange = _query(request), self._exchange
        self._check_trainer(query)
        if exchange.run.trainer is None:
            return {"status": "error", "message": "No trainer has called /register.", "batch": []}
        exchange.start(query.step)
        deadline, key = time.monotonic() + (query.wait or 0), exchange.run.key
        while not (batch := exchange.next_batch()):
            if not await _woken(self._arrival, deadline) or exchange.run.key != key:
                return {"batch": None}
        with exchange.serving(batch, advances=query.step is None) as texts:
            response = _json({"batch": texts})
            await response.prepare(request)
            await response.write_eof()
        _wake(self._departure)
        return response

    async def _finish(self, request: web.BaseRequest) -> Any:
        self._check_trainer(_query(request))
        self._exchange.finish()
        return {"status": "success"}

    def _check_trainer(self, query: _Query) -> None:
        trainer = self._exchange.run.trainer
        if query.run_id and query.run_id != (trainer and trainer.run_id):
            raise RefusedError(410, "Another run has taken the hub, or it was reset.")

    async def _status(self, request: web.BaseRequest) -> Any:
        return self._exchange.status()

    async def _status_env(self, request: web.BaseRequest) -> Any:
        if (env_id := _query(request).env_id) is None:
            if not request.body_exists:
                raise RefusedError(422, "Give `env_id` in the query or in a JSON body.")
            env_id = (await self._read(request, EnvId)).env_id
        return self._exchange.env_status(env_id)

    async def _info(self, request: web.BaseRequest) -> Any:
        trainer = self._exchange.run.trainer
        return {name: getattr(trainer, name, -1) for name in ("batch_size", "max_token_len")}

    async def _wandb_info(self, request: web.BaseRequest) -> Any:
        trainer = self._exchange.run.trainer
        return {name: getattr(trainer, f"wandb_{name}", None) for name in ("group", "project")}

    async def _trainer(self, request: web.BaseRequest) -> Any:
        return {"trainer": self._exchange.run.trainer if self._exchange.is_started else None}

    async def _latest_example(self, request: web.BaseRequest) -> Any:
        latest = self._exchange.latest
        return as_json(latest) if latest else _NO_EXAMPLE

    async def _reset_data(self, request: web.BaseRequest) -> Any:
        self._exchange.reset()
        _wake(self._departure)
        return web.Response(text="Reset successful")

    async def _read[Value](
        self, request: web.BaseRequest, kind: type[Value], most: int = 0
    ) -> Value:
        if request.headers.get("expect", "").lower() == "100-continue":  # As curl sends.
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        largest, chunks, length = most or self._largest, [], 0
        while chunk := await request.content.readany():
            chunks.append(chunk)
            if (length := length + len(chunk)) > largest:
                raise payloads.too_large(b"".join(chunks), largest, kind)
        encoding = request.headers.get("content-encoding", "")
        return payloads.decoded(payloads.inflated(b"".join(chunks), encoding, largest, kind), kind)


def _json(reply: Any, status: int = 200) -> web.Response:
    body = msgspec.json.encode(reply)
    return web.Response(body=body, status=status, content_type="application/json")


def _query(request: web.BaseRequest) -> _Query:
    try:
        return msgspec.convert(dict(request.query), _Query, strict=False)
    except msgspec.ValidationError as error:
        raise RefusedError(422, str(error)) from None


def _wake(event: asyncio.Event) -> None:
    event.set()
    event.clear()


async def _woken(event: asyncio.Event, deadline: float) -> bool:
    """False once the deadline has passed. An env may also time out, so it looks every second."""
    if (left := deadline - time.monotonic()) > 0:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(min(left, 1)):
                await event.wait()
    return left > 0
